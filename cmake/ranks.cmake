# The MPI module, which is built where there is an MPI. Nothing else is linked with MPI.

set(mpi_source ${PROJECT_SOURCE_DIR}/src/bench/ranks/mpi/module.c)
get_target_property(sources core SOURCES)
list(REMOVE_ITEM sources ${mpi_source})
set_target_properties(core PROPERTIES SOURCES "${sources}")

option(TKN_MPI "Build the MPI module, if there is an MPI" ON)
if(TKN_MPI)
  find_package(MPI 3 QUIET COMPONENTS C)
endif()
if(NOT TKN_MPI OR NOT MPI_C_FOUND)
  return()
endif()

add_library(truekern_mpi MODULE ${mpi_source})
target_include_directories(truekern_mpi PRIVATE include src)
target_link_libraries(truekern_mpi PRIVATE MPI::MPI_C Threads::Threads)
if(TKN_TESTS)
  add_executable(mpi_program tests/helpers/mpi_program.c)
  target_link_libraries(mpi_program PRIVATE truekern MPI::MPI_C)
  set_target_properties(mpi_program PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
endif()
