#!/bin/sh
# Finds the NVIDIA headers that the build needs: in a CUDA 13 toolkit, else among the wheels that
# scripts/setup.sh unpacks, or that are installed in the folders of TRUEKERN_WHEELS (a:b:c).
#   cuda-headers.sh folders   prints the include folders; fails when a header is missing
#   cuda-headers.sh missing   prints the pinned wheels that would supply the missing ones
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
toolkit=${CUDA_HOME:-${CUDA_PATH:-/usr/local/cuda}}

folders=
add() {
    if [ -d "$1" ]; then folders="$folders$1
"; fi
}

# The code is written against CUDA 13's headers, though it runs on CUDA 12's libraries too.
if grep -qs '^#define CUDA_VERSION 13' "$toolkit/include/cuda.h"; then
    add "$toolkit/include"
    add "$toolkit/extras/CUPTI/include"
fi
for folder in "$root"/.deps/cuda/nvidia/*/include; do add "$folder"; done
IFS=:
for packages in ${TRUEKERN_WHEELS:-}; do
    add "$packages/nvidia/cu13/include"
    add "$packages/nvidia/cudnn/include"
done
unset IFS

has() {
    printf %s "$folders" | while IFS= read -r folder; do
        if [ -f "$folder/$1" ]; then echo yes; fi
    done | grep -q yes
}

# cuDNN's own packages put it with the system's headers, where the compiler looks unasked.
has_system_cudnn() {
    grep -qs '^#define CUDNN_MAJOR 9' /usr/include/cudnn_version.h /usr/include/*/cudnn_version.h
}

missing=
while read -r header wheel; do
    if has "$header" || { [ "$header" = cudnn_graph.h ] && has_system_cudnn; }; then continue; fi
    missing="$missing $wheel"
done <<END
cuda.h nvidia-cuda-runtime==13.0.96
crt/host_defines.h nvidia-cuda-crt==13.0.88
nv/target nvidia-cuda-cccl==13.0.85
cupti.h nvidia-cuda-cupti==13.0.85
nvrtc.h nvidia-cuda-nvrtc==13.0.88
nvtx3/nvToolsExt.h nvidia-nvtx==13.0.85
nvml.h nvidia-nvml-dev==13.0.87
cublasLt.h nvidia-cublas==13.1.0.3
cudnn_graph.h nvidia-cudnn-cu13==9.19.0.56
END

case ${1:-} in
missing) echo "${missing# }" ;;
folders) printf %s "$folders" && [ -z "$missing" ] ;;
*) echo "usage: $0 folders|missing" >&2 && exit 2 ;;
esac
