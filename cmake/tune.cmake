# libtruekern_tune. It takes from the core only the files that it uses, and so needs no other
# library of ours. The module of CUTLASS's kernels is built apart, by scripts/cutlass.sh.

add_library(tune OBJECT ${tune_sources})
target_compile_options(tune PRIVATE "-Wa,-I${PROJECT_SOURCE_DIR}/src")
target_include_directories(tune PUBLIC include src)
target_link_libraries(tune PUBLIC cuda_headers)
set_property(SOURCE src/tune/kernels.c PROPERTY OBJECT_DEPENDS ${PROJECT_SOURCE_DIR}/src/tune/kernels.ptx)
target_link_libraries(command PRIVATE tune)

add_library(truekern_tune SHARED "$<FILTER:$<TARGET_OBJECTS:tune>,EXCLUDE,/src/tune/kernel/>")
target_include_directories(truekern_tune PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(truekern_tune PRIVATE core_archive ${JANSSON} ${SQLITE} m Threads::Threads
                                            ${CMAKE_DL_LIBS})
# A graph tells us of its end through a callback, so the library must never be unloaded.
target_link_options(truekern_tune PRIVATE LINKER:-z,nodelete,-z,defs,--gc-sections
                    LINKER:--version-script,${PROJECT_SOURCE_DIR}/src/tune/tune.map)
set_target_properties(truekern_tune PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINKER_LANGUAGE C LINK_DEPENDS ${PROJECT_SOURCE_DIR}/src/tune/tune.map)
