enable_language(CXX)
find_library(CMOCKA cmocka REQUIRED)

file(GLOB fake_sources CONFIGURE_DEPENDS fake/*.c)
add_library(fake_gpu SHARED ${fake_sources})
target_include_directories(fake_gpu PRIVATE ../src ${PROJECT_BINARY_DIR}/generated)
# With lines, its frames would pass for the profiled program's own.
target_compile_options(fake_gpu PRIVATE -g0)
target_link_libraries(fake_gpu PRIVATE cuda_headers m)

foreach(name callbacks compile)
  add_executable(${name} helpers/${name}.c)
  target_link_libraries(${name} PRIVATE core)
endforeach()
# A program to profile, which knows nothing of truekern.
add_executable(program helpers/program.c)
target_compile_options(program PRIVATE -g)
target_link_libraries(program PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
add_executable(reformat helpers/reformat.c)
target_link_libraries(reformat PRIVATE truekern)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c unit/test_*.cpp)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  # The tests of the public interface see only what a user would.
  if(name MATCHES "^test_api")
    target_link_libraries(${name} PRIVATE truekern ${CMOCKA} m)
  else()
    target_link_libraries(${name} PRIVATE core ${CMOCKA})
  endif()
  add_test(NAME ${name} COMMAND ${name})
endforeach()
