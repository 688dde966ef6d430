// An LD_AUDIT module that sends every request for a CUDA library to its stand-in. Unlike LD_LIBRARY_PATH it beats a
// wheel's RPATH and absolute paths, and unlike LD_PRELOAD it loads nothing that the job did not ask for.
//
// It uses no libc, which would appear in the job as a second copy.
#define _GNU_SOURCE
#include <link.h>
#include <stddef.h>

static const char* const kLibraries[][2] = {
    {"libcuda.so", "libcuda.so.1"},
    {"libcudart.so.11", "libcudart.so.11.0"},
    {"libcudart.so.12", "libcudart.so.12"},
    {"libcudart.so.13", "libcudart.so.13"},
    {"libcupti.so.12", "libcupti.so.12"},
    {"libcupti.so.13", "libcupti.so.13"},
    {"libcublas.so.12", "libcublas.so.12"},
    {"libcublas.so.13", "libcublas.so.13"},
    {"libcublasLt.so.12", "libcublasLt.so.12"},
    {"libcublasLt.so.13", "libcublasLt.so.13"},
    {"libnvidia-ml.so", "libnvidia-ml.so.1"},
    // These are partial, so they serve only TensorFlow and JAX, which look each function up when they need it.
    {"libcudnn.so", "libcudnn.so.9"},
    {"libcufft.so", "libsim_unused.so"},
    {"libcusolver.so", "libsim_unused.so"},
    {"libcusparse.so", "libsim_unused.so"},
};
enum { kLibraryCount = sizeof kLibraries / sizeof *kLibraries, kPartialCount = 4, kMaxPath = 4096 };

static char paths[kLibraryCount][kMaxPath];
static int hide_nvml;

// What follows `prefix` in `text`, or null if `text` starts otherwise.
static const char* After(const char* text, const char* prefix) {
  for (; *prefix; ++prefix, ++text) {
    if (*text != *prefix) return NULL;
  }
  return text;
}

static int Contains(const char* text, const char* part) {
  while (*text && !After(text, part)) ++text;
  return *text != 0;
}

static int BindsLazily(const struct link_map* library) {
  return Contains(library->l_name, "/libtensorflow") || Contains(library->l_name, "/jax_plugins/") ||
         Contains(library->l_name, "_plugin/_");
}

static void Append(char* path, const char* text) {
  size_t length = 0;
  while (path[length]) ++length;
  while (*text && length < kMaxPath - 1) path[length++] = *text++;
}

// The loader passes main's arguments to constructors.
__attribute__((constructor)) static void ReadEnvironment(int argc, char** argv, char** environment) {
  (void)argc;
  (void)argv;
  for (; *environment; ++environment) {
    if (After(*environment, "SIM_NO_NVML=1")) hide_nvml = 1;
    const char* folder = After(*environment, "SIM_LIBRARIES=");
    for (int i = 0; folder && i < kLibraryCount; ++i) {
      Append(paths[i], folder);
      Append(paths[i], "/");
      Append(paths[i], kLibraries[i][1]);
    }
  }
}

unsigned la_version(unsigned version) { return version < LAV_CURRENT ? version : LAV_CURRENT; }

char* la_objsearch(const char* name, uintptr_t* cookie, unsigned flag) {
  if (flag != LA_SER_ORIG) return (char*)name;
  const char* file = name;
  for (const char* c = name; *c; ++c) {
    if (*c == '/') file = c + 1;
  }
  if (hide_nvml && After(file, "libnvidia-ml.so")) return "/nonexistent/libnvidia-ml.so.1";
  const int count = kLibraryCount - (BindsLazily((const struct link_map*)*cookie) ? 0 : kPartialCount);
  for (int i = 0; i < count; ++i) {
    const char* rest = After(file, kLibraries[i][0]);
    if (rest && (!*rest || *rest == '.') && *paths[i]) return paths[i];
  }
  return (char*)name;
}
