#include "frameworks/frameworks.h"

namespace whyoom::frameworks {
namespace {

using enum Role;

constexpr std::string_view kPackages[] = {"lightning", "pytorch_lightning", "lightning_fabric"};

constexpr FrameRule kFrames[] = {
    // The whole step runs inside the optimizer, whichever that is.
    {"/loops/optimization/automatic.py", "^closure$", {kPlain}},
    {"/loops/evaluation_loop.py", "", {.marks = kEvaluates}},
    {"/loops/prediction_loop.py", "", {.marks = kEvaluates}},
    {"/connectors/checkpoint_connector.py", "", {.marks = kSaves}},
};

}  // namespace

const Framework kLightning{.name = "lightning", .title = "Lightning", .packages = kPackages, .frames = kFrames};

}  // namespace whyoom::frameworks
