#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "analyzer/symbols/function_name.h"
#include "analyzer/symbols/packages.h"
#include "frameworks/pytorch/pytorch.h"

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

Attribution native(std::initializer_list<const char*> functions) {
  Attribution where;
  for (const char* function : functions) where.stack.push_back({.function = function, .module = "libtorch_cpu.so"});
  frameworks::read_torch_op(where);
  return where;
}

TEST(Operations, TheOutermostOpWithoutItsOverload) {
  EXPECT_EQ(native({"at::_ops::empty_memory_format::call", "at::_ops::linear::call"}).op, "aten::linear");
  EXPECT_EQ(native({"at::_ops::add__Tensor::call"}).op, "aten::add_");
  EXPECT_EQ(native({"at::_ops::sum_dim_IntList::call"}).op, "aten::sum");
  EXPECT_EQ(native({"at::_ops::to_dtype_layout::call"}).op, "aten::to");
  EXPECT_EQ(native({"at::meta::structured_gelu::meta"}).op, "aten::gelu");
  EXPECT_EQ(native({"main"}).op, "");
}

TEST(Operations, AnOpOutsideTheNodeIsNotItsOwn) {
  const auto stack =
      native({"at::_ops::mm::call", "torch::autograd::generated::MmBackward0::apply", "at::_ops::_backward::call"});
  EXPECT_EQ(stack.op, "aten::mm");
  EXPECT_EQ(stack.autograd_node, "MmBackward0");
  EXPECT_EQ(native({"torch::autograd::AccumulateGrad::apply"}).autograd_node, "AccumulateGrad");
}

bool is_installed(const std::string& file, bool reads_disk = false) {
  const Catalog catalog;
  return Packages(catalog, reads_disk)[file].owner != Owner::kUser;
}

TEST(Ownership, KnowsWindowsPathsAndAnyCacheOfGeneratedCode) {
  EXPECT_TRUE(is_installed(R"(C:\Users\a\venv\Lib\site-packages\torch\nn\functional.py)"));
  EXPECT_TRUE(is_installed(R"(C:\Python311\Lib\threading.py)"));
  EXPECT_FALSE(is_installed(R"(C:\Users\a\lib\train.py)"));
  EXPECT_TRUE(is_installed("/scratch/cache/xy/cxyk3n5bq7dmzv2w4e6r7t2y3u4i5o6p7a2s3d4f5g6h7j2k3l4z.py"));
}

TEST(Ownership, PipsRecordShowsWhatWasInstalledWithTarget) {
  const std::filesystem::path folder = testing::TempDir() + "whyoom-target-" + std::to_string(getpid());
  create_directories(folder / "tool-1.0.dist-info");
  std::ofstream(folder / "tool-1.0.dist-info/RECORD") << "tool/model.py,sha256=0,10\r\n";
  EXPECT_TRUE(is_installed(folder / "tool/model.py", true));
  EXPECT_FALSE(is_installed(folder / "train.py", true));
  remove_all(folder);
}

TEST(Ownership, TellsTheUsersPythonFromInstalledCode) {
  for (const char* file : {"train.py", "/home/a/bin/train.py", "<string>", "/tmp/ipykernel_1/2.py"}) {
    EXPECT_FALSE(is_installed(file)) << file;
  }
  for (const char* file : {"/v/lib/python3.12/site-packages/x.py", "/usr/lib/python3.11/threading.py", "<frozen runpy>",
                           "/v/bin/accelerate", "/tmp/torchinductor_a/xy/z.py"}) {
    EXPECT_TRUE(is_installed(file)) << file;
  }
}

}  // namespace
}  // namespace whyoom
