// volk's own source, which the build has put into this driver's namespace.
#include <volk.c>
