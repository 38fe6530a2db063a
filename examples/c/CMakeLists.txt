cmake_minimum_required(VERSION 3.25)
project(lamina_c_example LANGUAGES C)

find_package(lamina REQUIRED)

add_executable(enlarge enlarge.c)
target_link_libraries(enlarge PRIVATE lamina::lamina)
