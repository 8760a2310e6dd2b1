// Finds the PTX in what is given to the driver to load.
#pragma once

#include <string>

// `image` is PTX, a fat binary or a cubin. The result is empty if it holds no PTX.
std::string ptx_in(const char* image);
