// What the analyzer needs to know of a package. frameworks/ has the knowledge itself.
#pragma once

#include <span>

#include "analyzer/message.h"

namespace whyoom {

// The part of a job that an allocation belongs to.
enum class Role : uint8_t { kUnknown, kPlain, kWeights, kModel, kBackward, kOptimizer };

// What else a frame or an op shows, as bits.
enum Mark : uint32_t {
  kEvaluates = 1 << 0,
  kGenerates = 1 << 1,  // text generation, or its cache
  kSaves = 1 << 2,      // or loads, or copies, a checkpoint
  kCopiesIn = 1 << 3,   // from the host
  kComputesLoss = 1 << 4,
  kWorkspace = 1 << 5,
  kBlas = 1 << 6,
  kRecomputes = 1 << 7,  // activation checkpointing
  kShards = 1 << 8,
  kGathers = 1 << 9,  // one GPU collects the outputs of all
  kReplicates = 1 << 10,
  kUpdates = 1 << 11,         // an optimizer's arithmetic, which makes no state
  kRunsClosure = 1 << 12,     // an optimizer's step, which may call back for the whole pass
  kStartsBackward = 1 << 13,  // as a thread's outermost frame
  kLoadsData = 1 << 14,       // a copy from the host that is never a model's
  kDispatches = 1 << 15,      // its lines differ between a call that compiles and the calls after it
};

struct Meaning {
  Role role = Role::kUnknown;
  uint32_t marks = 0;
};

// A frame has the role of the first rule that fits and gives one, and the marks of all that fit.
struct FrameRule {
  std::string_view file;      // a part of its path within the package
  std::string_view function;  // a regular expression; empty: any
  Meaning meaning;
};

struct NameRule {
  std::string_view pattern;  // a regular expression
  Meaning meaning;
};

struct Library {
  std::string_view path;  // the start of the file's name, or a folder between slashes
  std::string_view name;  // empty for the driver, the runtime and the system, which allocate for others
  bool keeps_pool = false;
};

// A framework's wording of a message, in the syntax of viewer/wording.
struct Spelling {
  std::string_view key;
  std::string_view text;
  uint32_t needs = 0;  // marks that the job's code must have shown
};

class Adviser;
class Allocator;
struct LedgerRow;

struct Framework {
  std::string_view name;  // as traces spell it
  std::string_view title;
  std::span<const std::string_view> packages;  // as Python imports them
  std::span<const FrameRule> frames;
  std::span<const NameRule> ops;
  std::span<const NameRule> native_functions;
  std::span<const Library> libraries;
  std::string_view foreign_files;        // a regular expression for generated Python and inlined headers
  std::string_view out_of_memory_error;  // the end of the exception's name
  std::span<const Spelling> spellings;
  void (*read_op)(Attribution&) = nullptr;  // from the names in the stack
  // For memory outside any pool. Returns whether it had advice.
  bool (*advise_on_row)(Adviser&, const LedgerRow&) = nullptr;
  const Allocator* allocator = nullptr;
};

// Defined in frameworks/. Those that wrap others come first.
std::span<const Framework* const> known_frameworks();

// One with empty tables if the name is not known.
const Framework& framework_named(std::string_view name);
std::string_view title_of(std::string_view framework);
const Library* find_library(std::string_view module_path);

// Returns whether the framework has a wording of its own for `message`. Messages within it are spelled too.
bool spell(const Framework& framework, Message& message, uint32_t marks = 0);

}  // namespace whyoom
