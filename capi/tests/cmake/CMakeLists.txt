# A user's project, which finds an installed stowage.
cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(stowage 0.1 REQUIRED)

add_executable(hello-shared ../../examples/hello.c)
target_link_libraries(hello-shared PRIVATE stowage::stowage)

add_executable(hello-static ../../examples/hello.c)
target_link_libraries(hello-static PRIVATE stowage::static)
