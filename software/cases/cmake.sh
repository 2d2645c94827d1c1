# CMake configures, builds, tests and installs a threaded C++ program.
# needs: cmake g++ make
# packages: cmake

# --- host
echo '#include <future>
#include <iostream>
int main() { std::cout << std::async(std::launch::async, [] { return 42; }).get() << std::endl; }' >app.cpp
cat >CMakeLists.txt <<'EOF'
cmake_minimum_required(VERSION 3.16)
project(app CXX)
find_package(Threads REQUIRED)
add_executable(app app.cpp)
target_link_libraries(app Threads::Threads)
enable_testing()
add_test(NAME runs COMMAND app)
install(TARGETS app)
EOF
# --- run
cmake -B build >/dev/null
cmake --build build
(cd build && ctest) | grep 'tests passed'
cmake --install build --prefix stage
stage/bin/app
