// What the shared library exports. For C and C++.
#pragma once

#define LAMINA_API __attribute__((visibility("default")))

// For a private class within an exported one.
#define LAMINA_INTERNAL __attribute__((visibility("hidden")))
