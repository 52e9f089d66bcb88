/* What is made of a kernel's name: its family, and a short form. */
#include "unit.h"

#include "analyze/family.h"
#include "render/names.h"

#define NATIVE "void at::native::"
#define VECTORIZED(functor)                                                                    \
    NATIVE "vectorized_elementwise_kernel<4, at::native::" functor ", std::array<char*, 3ul> " \
           ">(int)"

static const char *const kernels[][2] = {
    {"product", "turing_fp16_s1688gemm_fp16_128x128_ldg8_f2f_nn"},
    {"product", "nvjet_hsh_128x256_64x4_2x1_v_bz_coopA_NNT"},
    {"product", "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, float>(P)"},
    {"product", "void gemv2T_kernel_val<int, int, float, 128, 16>(cublasGemvParams<float>)"},
    {"product", "void cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal<int> >(Params)"},
    {"product", "void deep_gemm::sm90_fp8_gemm_1d2d_impl<7168u, 2048u>(float*)"},
    {"product", "void marlin::Marlin<__half, 256, 4>(int4 const*)"},
    {"product", "void mul_mat_vec_q<(ggml_type)12, 1>(void const*)"},
    {"product", "triton_tem_fused_addmm_relu_3"},
    {"product", "gemm_fusion_dot_12"},
    {"product", "fused_moe_kernel"},
    {"product", "void MatrixMulCUDA<32>(float*, float*, float*, int, int)"},
    {"product", "matrixMultiply(float*, float*, float*, int)"},
    {"convolution", "sm100_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc"},
    {"convolution", NATIVE "(anonymous namespace)::conv_depthwise2d_forward_kernel<3, float>(int)"},
    {"convolution", NATIVE "im2col_kernel<float>(long, float const*)"},
    {"convolution", "miopenSp3AsmConv_v30_3_1_gfx9_fp32_f2x3_stride1"},
    {"convolution", "triton_tem_fused_convolution_0"},
    {"attention", "fmha_cutlassF_f16_aligned_64x64_rf_sm80(AttentionKernel<half_t>::Params)"},
    {"attention", "void cutlass::device_kernel<flash::enable_sm90_or_later<flash::FlashAttnFwdSm90<"
                  "cutlass::gemm::GemmShape> > >(Params)"},
    {"attention", "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7"},
    {"attention", "void vllm::paged_attention_v1_kernel<unsigned short, 128>(float*)"},
    {"attention", "void flashinfer::BatchDecodeWithPagedKVCacheKernel<2u>(Params)"},
    {"attention", "_attn_bwd"},
    {"elementwise", VECTORIZED("GeluBackwardCUDAKernelImpl")},
    {"elementwise", "triton_poi_fused_convolution_native_batch_norm_relu_4"},
    {"elementwise", "loop_add_fusion"},
    {"elementwise", "cupy_multiply__float32_float32_float32"},
    {"elementwise", "vectorAdd(float const*, float const*, float*, int)"},
    {"elementwise", "saxpy"},
    {"elementwise", "void vllm::act_and_mul_kernel<c10::Half>(c10::Half*)"},
    {"elementwise", "convert_kernel"},
    {"communication", "ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL(ncclDevComm*)"},
    {"communication", "void vllm::cross_device_reduce_1stage<__half, 8>(vllm::RankData*)"},
    {"communication", "void deep_ep::intranode::dispatch<8, 768>(int4*)"},
    {"communication", "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int, int)"},
    {"communication", "kuserbuffers_pushrecv(int, int, int, int, int*)"},
    {"communication", "c10d::symmetric_memory::barrier_kernel(unsigned int**, int)"},
    {"communication", "_triton_symm_mem_barrier"},
    {"communication", "void intranode::combine<__nv_bfloat16, 8>(int4*)"},
    {"communication", "void moeA2ADispatchKernel<8>(int const*)"},
    {"communication", "EpDispatchIntraNodeKernel_bf16"},
    {"communication", "void tensorrt_llm::twoShotAllReduceKernel<half, 8>(Params)"},
    {"communication", "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel<1>(P)"},
    {"elementwise", "triton_poi_fused_all_reduce_0"},
    {"reduction", "void block_all_reduce_sum_f32_kernel<256>(float*)"},
    {"reduction", "warpAllReduceMax"},
    {"reduction", "triton_red_fused_all_gather_into_tensor_sum_2"},
    {"product", "triton_tem_fused_mm_reduce_scatter_tensor_1"},
    {"product", "kernel_gemm_reduce_scatter_persistent"},
    {"reduction", "smallReduceKernel"},
    {"reduction", "small_reduce_kernel"},
    {"reduction", "smallreduce"},
    {"layout", "void deep_ep::layout::get_dispatch_layout<256, 4, 8>(long const*)"},
    {"normalisation", "void vllm::fused_add_rms_norm_kernel<c10::Half, 8>(c10::Half*)"},
    {"normalisation", "triton_per_fused__softmax_2"},
    {"normalisation", "MIOpenBatchNormFwdTrainSpatial"},
    {"reduction", "triton_red_fused_mul_sum_1"},
    {"reduction", "input_reduce_fusion_3"},
    {"reduction", "cupy_sum"},
    {"indexing", NATIVE "_scatter_gather_elementwise_kernel<128, 4>(int)"},
    {"layout", "transposeCoalesced(float*, float const*)"},
    {"layout", "input_concatenate_fusion"},
    {"copy", "__amd_rocclr_copyBuffer"},
    {"other", "integrate_bodies(cub::ReduceOp, gemm_params)"},
    {"other", "void fbgemm_gpu::jagged_kernel<float>(int)"},
    {"other", "check_convergence"},
    {"other", "compute_normals"},
    {"other", "größe"},
    {"other", ""},
};

static void kernels_fall_into_families(void **state)
{
    int wrong = 0;
    for (size_t i = 0; i < TKN_COUNT(kernels); i++) {
        const char *found = tkn_family_names[tkn_family_of(kernels[i][1])];
        if (strcmp(found, kernels[i][0]) != 0) {
            print_error("%s is %s, not %s\n", kernels[i][1], kernels[i][0], found);
            wrong++;
        }
    }
    assert_int_equal(wrong, 0);
}

static void check_short(const char *name, size_t width, const char *expected)
{
    tkn_text found = {0};
    tkn_names_shorten(&name, 1, width, &found);
    assert_string_equal(tkn_text_get(&found), expected);
    tkn_text_free(&found);
}

static void a_name_loses_what_says_least_first(void **state)
{
    const char *name = "void lib::detail::scale<lib::Half, 128>(lib::Half*, int)";
    check_short(name, 40, "lib::detail::scale<lib::Half, 128>");
    check_short(name, 20, "scale<Half,128>");
    check_short(VECTORIZED("CUDAFunctor_add<float>"), 54,
                "vectorized_elementwise_kernel<CUDAFunctor_add,float,…>");
    check_short(VECTORIZED("CUDAFunctor_add<float>"), 32, "vectorized_e…<CUDAFunctor_add,…>");
    check_short("void internal::gemvx::kernel<float, true, false, 9, false, Params<int> >(int)", 32,
                "gemvx::kernel<float,Params,…>");
    check_short("[CUDA memcpy HtoD]", 20, "[CUDA memcpy HtoD]");
}

static void twins_show_where_they_differ(void **state)
{
    const char *names[] = {"sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize64x64_cublas",
                           "sm90_xmma_gemm_bf16bf16_bf16f32_f32_nt_n_tilesize64x64_cublas",
                           "step(float*)", "step(double*)"};
    const char *signs[] = {"tn_n", "nt_n", "float", "double"};
    tkn_text shorts[TKN_COUNT(names)] = {0};
    tkn_names_shorten(names, TKN_COUNT(names), 30, shorts);
    for (size_t i = 0; i < TKN_COUNT(names); i++) {
        assert_non_null(strstr(tkn_text_get(&shorts[i]), signs[i]));
        tkn_text_free(&shorts[i]);
    }
}

static void check_fit_and_distinct(const char *const *names, size_t count, size_t width)
{
    tkn_text *shorts = test_calloc(count, sizeof *shorts);
    tkn_names_shorten(names, count, width, shorts);
    for (size_t i = 0; i < count; i++) {
        const char *text = tkn_text_get(&shorts[i]);
        if (tkn_string_width(text) > width)
            fail_msg("%s is wider than %zu", text, width);
        for (size_t j = 0; j < i; j++)
            assert_string_not_equal(text, tkn_text_get(&shorts[j]));
    }
    for (size_t i = 0; i < count; i++)
        tkn_text_free(&shorts[i]);
    test_free(shorts);
}

/* Every beginning of a name is a name with unmatched brackets, and nearly the same as the next. */
static void short_names_always_fit_and_differ(void **state)
{
    static const char whole[] = VECTORIZED("(anonymous namespace)::f(int)::{lambda(float)#1}");
    char beginnings[sizeof whole][sizeof whole] = {0};
    const char *cut[sizeof whole], *real[TKN_COUNT(kernels)];
    for (size_t i = 0; i < sizeof whole; i++)
        cut[i] = memcpy(beginnings[i], whole, i);
    for (size_t i = 0; i < TKN_COUNT(kernels); i++)
        real[i] = kernels[i][1];
    for (size_t width = 20; width < 100; width++) {
        check_fit_and_distinct(cut, TKN_COUNT(cut), width);
        check_fit_and_distinct(real, TKN_COUNT(real), width);
    }
}

static void text_is_cut_between_characters_and_paths_between_folders(void **state)
{
    tkn_text out = {0};
    tkn_name_add_cut(&out, "äöüäöüäöüäöüß", 9);
    assert_string_equal(out.data, "äöüäöü…üß");
    tkn_text_clear(&out);
    tkn_name_add_path(&out, "/home/ada/project/model/train.py:42 (step)", 30);
    assert_string_equal(out.data, "…/model/train.py:42 (step)");
    tkn_text_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_fall_into_families),
        cmocka_unit_test(a_name_loses_what_says_least_first),
        cmocka_unit_test(twins_show_where_they_differ),
        cmocka_unit_test(short_names_always_fit_and_differ),
        cmocka_unit_test(text_is_cut_between_characters_and_paths_between_folders),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
