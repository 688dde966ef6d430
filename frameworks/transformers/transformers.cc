// Hugging Face's libraries of models.
#include "frameworks/frameworks.h"

namespace whyoom::frameworks {
namespace {

using enum Role;

constexpr std::string_view kPackages[] = {"transformers", "diffusers"};

constexpr FrameRule kFrames[] = {
    {"", "^(from_pretrained|_load_pretrained_model)$", {kWeights}},
    {"transformers/core_model_loading.py", "", {kWeights}},  // on a pool's threads
    {"/models/", "^forward$", {kModel}},
    {"transformers/generation/", "", {.marks = kGenerates}},
    {"transformers/cache_utils.py", "", {.marks = kGenerates}},
    {"transformers/trainer", "^(evaluate|evaluation_loop|predict|prediction_step)$", {.marks = kEvaluates}},
    {"", "^(save_pretrained|_save_checkpoint|_load_from_checkpoint)$", {.marks = kSaves}},
    {"transformers/loss/", "", {.marks = kComputesLoss}},
};

}  // namespace

const Framework kTransformers{
    .name = "transformers", .title = "transformers", .packages = kPackages, .frames = kFrames};

}  // namespace whyoom::frameworks
