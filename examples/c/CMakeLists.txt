# cmake -S examples/c -B build -DCMAKE_PREFIX_PATH=/path/to/ep4j && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(ep4j_examples LANGUAGES C)

find_package(ep4j 0.1 REQUIRED)

add_executable(dispatch dispatch.c)
target_compile_features(dispatch PRIVATE c_std_99)
target_link_libraries(dispatch PRIVATE ep4j::ep4j)
