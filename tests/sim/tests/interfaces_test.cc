// The ways to see the simulator from outside a call: look-ups, CUPTI, NVML, the ledger, other processes and options.
#include <cupti.h>
#include <dlfcn.h>
#include <nvml.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/sim/tests/fixture.h"

namespace sim {
namespace {

using Interfaces = OnGpu;
using SmallCard = OnGpu;   // CMakeLists.txt has the options of this suite
using Integrated = OnGpu;  // and of this one.

std::string ExportFor(const char* name, int version, cuuint64_t flags = CU_GET_PROC_ADDRESS_DEFAULT) {
  void* function = nullptr;
  EXPECT_EQ(cuGetProcAddress(name, &function, version, flags, nullptr), CUDA_SUCCESS);
  Dl_info information = {};
  return function && dladdr(function, &information) ? information.dli_sname : "";
}

std::string OutputOf(const std::string& command) {
  FILE* pipe = popen(command.c_str(), "r");
  std::string output;
  for (int byte = 0; (byte = getc(pipe)) != EOF;) output += static_cast<char>(byte);
  pclose(pipe);
  return output;
}

TEST_F(Interfaces, LookUpsFollowVersionAndFlag) {
  constexpr auto kPerThread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  EXPECT_EQ(ExportFor("cuMemAlloc", 2000), "cuMemAlloc");
  EXPECT_EQ(ExportFor("cuMemAlloc", 13000, kPerThread), "cuMemAlloc_v2");
  EXPECT_EQ(ExportFor("cuMemAllocAsync", 11020), "cuMemAllocAsync");
  EXPECT_EQ(ExportFor("cuMemAllocAsync", 11020, kPerThread), "cuMemAllocAsync_ptsz");
  EXPECT_EQ(ExportFor("cuMemAllocAsync", 11010), "");
  EXPECT_EQ(ExportFor("cuCtxCreate", 11030), "cuCtxCreate_v2");
  EXPECT_EQ(ExportFor("cuCtxCreate", 11040), "cuCtxCreate_v3");
  EXPECT_EQ(ExportFor("cuCtxCreate", 13000), "cuCtxCreate_v4");
  EXPECT_EQ(ExportFor("cuGetProcAddress", 11080), "cuGetProcAddress");
  EXPECT_EQ(ExportFor("cuGetProcAddress", 12000), "cuGetProcAddress_v2");
  EXPECT_EQ(ExportFor("cuMemAlloc_v2", 13000), "");
}

TEST_F(Interfaces, AnUnsimulatedCallFailsByName) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(cuMulticastCreate(nullptr, nullptr), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "sim: cuMulticastCreate is not simulated\n");
}

TEST_F(Interfaces, TheLedgerHasALineForEachChange) {
  const auto line = [](const char* call, const char* result_and_op, const void* address, size_t bytes, size_t used) {
    return R"({"pid":)" + std::to_string(getpid()) + R"(,"call":")" + call + R"(","result":)" + result_and_op +
           R"(,"kind":"device","device":0,"address":)" + std::to_string(AddressOf(address)) + R"(,"bytes":)" +
           std::to_string(bytes) + R"(,"device_used":)" + std::to_string(kContextBytes + used) + "}";
  };
  void* block = Malloc(1000);
  void* refused = nullptr;
  cudaMalloc(&refused, kCapacity);
  cudaFree(block);
  EXPECT_EQ(NewLedgerLines(), (std::vector{line("cuMemAlloc_v2", R"(0,"op":"alloc")", block, 1000, 2 * kMiB),
                                           line("cuMemAlloc_v2", R"(2,"op":"refused")", nullptr, kCapacity, 2 * kMiB),
                                           line("cuMemFree_v2", R"(0,"op":"free")", block, 1000, 0)}));
}

void Note(void* notes, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  std::string& text = *static_cast<std::string*>(notes);
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
    text += "resource " + std::to_string(id) + "; ";
    return;
  }
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  const size_t value = call.callbackSite == CUPTI_API_ENTER
                           ? static_cast<const cuMemAlloc_v2_params*>(call.functionParams)->bytesize
                           : *static_cast<const int*>(call.functionReturnValue);
  text += std::string(call.functionName) + " " + std::to_string(value) + "; ";
}

TEST_F(Interfaces, CuptiReportsToOneSubscriber) {
  std::string notes;
  CUpti_SubscriberHandle first = nullptr;
  CUpti_SubscriberHandle second = nullptr;
  ASSERT_OK(cuptiSubscribe(&first, Note, &notes));
  EXPECT_EQ(cuptiSubscribe(&second, Note, &notes), 39);
  ASSERT_OK(cuptiEnableCallback(1, first, CUPTI_CB_DOMAIN_DRIVER_API, 243));
  ASSERT_OK(cuptiEnableDomain(1, first, CUPTI_CB_DOMAIN_RESOURCE));
  void* pointer = Malloc(5);
  cudaMalloc(&pointer, kCapacity);
  cudaDeviceReset();
  ASSERT_OK(cuptiUnsubscribe(first));
  ASSERT_OK(cuptiSubscribe(&second, Note, &notes));
  Malloc(5);
  ASSERT_OK(cuptiUnsubscribe(second));
  EXPECT_EQ(notes, "cuMemAlloc_v2 5; cuMemAlloc_v2 0; cuMemAlloc_v2 85017493504; cuMemAlloc_v2 2; resource 2; ");
  const char* name = nullptr;
  ASSERT_OK(cuptiGetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, 599, &name));
  EXPECT_STREQ(name, "cuMemAllocAsync_ptsz");
}

TEST_F(Interfaces, AnotherProcessHoldsMemoryUntilItIsKilled) {
  // The shell closes the inherited descriptor, as Python's subprocess does.
  FILE* child = popen("exec bash -c 'exec {SIM_STATE_FD}>&- " SIM_CLIENT " hold'", "r");
  char reply[32] = {};
  ASSERT_NE(fgets(reply, sizeof reply, child), nullptr);
  const int pid = std::stoi(reply);
  EXPECT_EQ(Growth(), kContextBytes + 100 * kMiB);

  nvmlDevice_t card = nullptr;
  nvmlProcessInfo_t processes[2] = {};
  unsigned count = 0;
  EXPECT_EQ(nvmlInit(), NVML_SUCCESS);
  EXPECT_EQ(nvmlDeviceGetHandleByIndex(0, &card), NVML_SUCCESS);
  EXPECT_EQ(nvmlDeviceGetComputeRunningProcesses(card, &count, nullptr), NVML_ERROR_INSUFFICIENT_SIZE);
  EXPECT_EQ(count, 2);
  EXPECT_EQ(nvmlDeviceGetComputeRunningProcesses(card, &count, processes), NVML_SUCCESS);
  EXPECT_EQ(processes[0].pid, getpid());
  EXPECT_EQ(processes[1].pid, pid);
  EXPECT_EQ(processes[1].usedGpuMemory, kContextBytes + 100 * kMiB);

  kill(pid, SIGKILL);
  pclose(child);
  EXPECT_EQ(Growth(), 0);
}

TEST_F(Interfaces, AnotherProcessOpensAnIpcHandle) {
  cudaIpcMemHandle_t handle;
  ASSERT_OK(cudaIpcGetMemHandle(&handle, Malloc(kGiB)));
  FILE* child = popen(SIM_CLIENT " import", "w");
  fwrite(&handle, sizeof handle, 1, child);
  EXPECT_EQ(pclose(child), 0);
}

TEST_F(Interfaces, CudaDoesNotSurviveAFork) {
  if (fork() == 0) _exit(cudaFree(nullptr));
  int status = 0;
  wait(&status);
  EXPECT_EQ(WEXITSTATUS(status), cudaErrorInitializationError);
}

TEST_F(Interfaces, TheScriptBecomesItsCommand) {
  const std::string pids = OutputOf("echo $$; exec " SIM_SCRIPT " sh -c 'echo $$'");
  EXPECT_EQ(pids.substr(0, pids.size() / 2), pids.substr(pids.size() / 2));
  EXPECT_EQ(OutputOf(SIM_SCRIPT " sh -c 'exit 7'; echo $?"), "7\n");
  EXPECT_EQ(OutputOf(SIM_SCRIPT " grep -c libcuda /proc/self/maps"), "0\n");
  EXPECT_EQ(OutputOf(SIM_SCRIPT " --memory=1.5GiB printenv SIM_MEMORY"), "1610612736\n");
  EXPECT_EQ(OutputOf(SIM_SCRIPT " --memory lots true 2>&1"),
            "sim: --memory takes a size such as 512M or 2G, not 'lots'\n");
  EXPECT_EQ(OutputOf(SIM_SCRIPT " " SIM_CLIENT " nvml"), "found\n");
  EXPECT_EQ(OutputOf(SIM_SCRIPT " --no-nvml " SIM_CLIENT " nvml"), "missing\n");
}

TEST_F(Interfaces, NvmlAddsItsReserve) {
  nvmlDevice_t card = nullptr;
  nvmlMemory_v2_t memory = {};
  memory.version = nvmlMemory_v2;
  ASSERT_OK(nvmlInit());
  ASSERT_OK(nvmlDeviceGetHandleByIndex(0, &card));
  ASSERT_OK(nvmlDeviceGetMemoryInfo_v2(card, &memory));
  EXPECT_EQ(memory.reserved, 480 * kMiB);
  EXPECT_EQ(memory.total, kCapacity + memory.reserved);
  EXPECT_EQ(memory.used, kContextBytes);
}

TEST_F(SmallCard, OnlyCudaHonoursVisibleDevices) {
  int devices = 0;
  unsigned index = 0;
  char bus[32];
  nvmlDevice_t card = nullptr;
  ASSERT_OK(cudaGetDeviceCount(&devices));
  EXPECT_EQ(devices, 1);
  ASSERT_OK(cudaDeviceGetPCIBusId(bus, sizeof bus, 0));
  ASSERT_OK(nvmlInit());
  ASSERT_OK(nvmlDeviceGetHandleByPciBusId(bus, &card));
  ASSERT_OK(nvmlDeviceGetIndex(card, &index));
  EXPECT_EQ(index, 2);
}

TEST_F(SmallCard, TheContextShrinks) { EXPECT_EQ(Used(), 8 * kMiB); }

TEST_F(SmallCard, PinnedMemoryHasItsOwnLimitAndError) {
  void* pointer = nullptr;
  ASSERT_OK(cudaMallocHost(&pointer, 16 * kMiB));
  EXPECT_EQ(cudaMallocHost(&pointer, 1), 999);
}

TEST_F(SmallCard, LazyEventsWaitForASynchronize) {
  cudaEvent_t event = nullptr;
  ASSERT_OK(cudaEventCreate(&event));
  ASSERT_OK(cudaEventRecord(event));
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  ASSERT_OK(cudaDeviceSynchronize());
  EXPECT_EQ(cudaEventQuery(event), cudaSuccess);
}

TEST_F(Integrated, PinnedMemoryComesOutOfTheCard) {
  void* pointer = nullptr;
  nvmlDevice_t card = nullptr;
  nvmlMemory_t memory = {};
  ASSERT_OK(cudaMallocHost(&pointer, 16 * kMiB));
  EXPECT_EQ(Growth(), 16 * kMiB);
  ASSERT_OK(nvmlInit());
  ASSERT_OK(nvmlDeviceGetHandleByIndex(0, &card));
  EXPECT_EQ(nvmlDeviceGetMemoryInfo(card, &memory), NVML_ERROR_NOT_SUPPORTED);
}

}  // namespace
}  // namespace sim
