// Python's standard library.
#include "frameworks/frameworks.h"

namespace whyoom::frameworks {
namespace {

using enum Role;

constexpr std::string_view kPackages[] = {"copy.py", "pickle.py"};

constexpr FrameRule kFrames[] = {{"copy.py", "^deepcopy$", {kUnknown, kSaves}}, {"pickle.py", "", {kUnknown, kSaves}}};

constexpr Library kLibraries[] = {{"libffi", ""}, {"_ctypes", ""}};

}  // namespace

const Framework kPython{
    .name = "python", .title = "Python", .packages = kPackages, .frames = kFrames, .libraries = kLibraries};

}  // namespace whyoom::frameworks
