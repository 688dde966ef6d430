#include <gtest/gtest.h>

#include "analyzer/symbols/function_name.h"
#include "analyzer/symbols/operations.h"
#include "analyzer/symbols/ownership.h"

namespace whyoom {
namespace {

TEST(FunctionName, KeepsOnlyTheQualifiedName) {
  EXPECT_EQ(short_function_name("main"), "main");
  EXPECT_EQ(short_function_name("f.cold"), "f");
  EXPECT_EQ(short_function_name("_Z3maxIiET_S0_S0_"), "max");
  EXPECT_EQ(short_function_name("_ZNKSt6vectorIiSaIiEE4sizeEv"), "std::vector::size");
  EXPECT_EQ(short_function_name("_ZN1a12_GLOBAL__N_11fEv.part.0"), "a::f");
  EXPECT_EQ(short_function_name("_ZN1AclEi"), "A::operator()");
  EXPECT_EQ(short_function_name("_ZN1AlsEi"), "A::operator<<");
  EXPECT_EQ(short_function_name("_ZZNK1A1fEvENKUliE_clEi"), "A::f::{lambda#1}::operator()");
  EXPECT_EQ(short_function_name("_Znwm"), "operator new");
}

std::vector<Frame> native(std::initializer_list<const char*> functions) {
  std::vector<Frame> frames;
  for (const char* function : functions) frames.push_back({.function = function, .module = "libtorch_cpu.so"});
  return frames;
}

TEST(Operations, TheOutermostOpWithoutItsOverload) {
  EXPECT_EQ(find_op(native({"at::_ops::empty_memory_format::call", "at::_ops::linear::call"})), "aten::linear");
  EXPECT_EQ(find_op(native({"at::_ops::add__Tensor::call"})), "aten::add_");
  EXPECT_EQ(find_op(native({"at::_ops::sum_dim_IntList::call"})), "aten::sum");
  EXPECT_EQ(find_op(native({"at::_ops::to_dtype_layout::call"})), "aten::to");
  EXPECT_EQ(find_op(native({"at::meta::structured_gelu::meta"})), "aten::gelu");
  EXPECT_EQ(find_op(native({"main"})), "");
}

TEST(Operations, AnOpOutsideTheNodeIsNotItsOwn) {
  const auto stack =
      native({"at::_ops::mm::call", "torch::autograd::generated::MmBackward0::apply", "at::_ops::_backward::call"});
  EXPECT_EQ(find_op(stack), "aten::mm");
  EXPECT_EQ(find_autograd_node(stack), "MmBackward0");
  EXPECT_EQ(find_autograd_node(native({"torch::autograd::AccumulateGrad::apply"})), "AccumulateGrad");
}

TEST(Ownership, TellsTheUsersPythonFromInstalledCode) {
  for (const char* file : {"train.py", "/home/a/bin/train.py", "<string>", "/tmp/ipykernel_1/2.py"}) {
    EXPECT_FALSE(is_installed_python(file)) << file;
  }
  for (const char* file : {"/v/lib/python3.12/site-packages/x.py", "/usr/lib/python3.11/threading.py", "<frozen runpy>",
                           "/v/bin/accelerate", "/tmp/torchinductor_a/xy/z.py"}) {
    EXPECT_TRUE(is_installed_python(file)) << file;
  }
}

}  // namespace
}  // namespace whyoom
