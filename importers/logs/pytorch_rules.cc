// Each figure has a rule of its own, so that a message that was cut gives what is left of it.
#include "importers/logs/rules.h"

namespace whyoom::importers::logs {
namespace {

using trace::Statement;

constexpr int kMostListedProcesses = 256;

Failure& begin(Findings& findings) {
  Failure& failure = findings.begin(Evidence::kPool);
  findings.framework = failure.framework = "pytorch";
  findings.raise(failure);
  return *(findings.current = &failure);
}

// A figure that the current message already has starts another, whose beginning is missing.
Failure& lacking(Findings& findings, bool (Statement::*has)() const) {
  Failure* current = findings.find([&](const Failure& failure) { return &failure == findings.current; });
  return current != nullptr && current->framework == "pytorch" && !(current->stated.*has)() ? *current
                                                                                            : begin(findings);
}

Failure* open_message(Findings& findings) {
  return findings.current != nullptr && findings.current->framework == "pytorch" ? findings.current : nullptr;
}

void set_limit(Failure& failure, const Match& match, size_t group) {
  if (match.has(group)) failure.limit = match.bytes(group);
}

void add_idle(Statement& stated, uint64_t idle) { stated.set_reserved(stated.allocated() + idle); }

constexpr Rule kPytorchRules[] = {
    // cuDNN catches this one, and picks another plan.
    {"Plan failed with", R"(an? OutOfMemoryError: CUDA out of memory\. Tried to allocate {size})",
     [](Findings& findings, const Match& match) {
       findings.add_harmless({std::nullopt, match.bytes(0), true});
       findings.framework = "pytorch";
       (findings.current = &findings.begin(Evidence::kHarmless))->framework = "pytorch";
     }},
    {"failed with OOM on device", R"({number} while trying to (?:map|allocate) {size})",
     [](Findings& findings, const Match& match) { findings.add_harmless({match.device(0), match.bytes(1), false}); }},
    {"Tried to allocate", "(?:{size}|more than 1EB)",
     [](Findings& findings, const Match& match) {
       Failure& failure = begin(findings);
       failure.request = match.has(0) ? match.size(0) : Size{kOverAnExabyte, 0};
     }},

    // To 2.0.
    {"total capacity;", "(?:{size} already)?",
     [](Findings& findings, const Match& match) {
       static const Pattern card(R"((?:GPU(\d{1,3}))?;(\d[\d.\t]*[MG]iB)$)");
       const Match before = match.preceding(card);
       if (!before.has(1) && !match.has(0)) return;
       Failure& failure = lacking(findings, &Statement::has_allocated);
       failure.device = before.device(0);
       failure.total = before.bytes(1);
       if (match.has(0)) failure.stated.set_allocated(match.bytes(0));
     }},
    {"allocated;", "{size} free(?:; {size} allowed)?(?:; {size} (cached|reserved))?",
     [](Findings& findings, const Match& match) {
       Failure& failure = lacking(findings, &Statement::has_free_bytes);
       failure.stated.set_free_bytes(match.bytes(0));
       set_limit(failure, match, 1);
       if (match.groups[3] == "reserved") failure.stated.set_reserved(match.bytes(2));
       if (match.groups[3] == "cached" && failure.stated.has_allocated()) add_idle(failure.stated, match.bytes(2));
     }},

    // From 2.1.
    {"has a total capac", "i?ty of {size}(?: of which {size} is free)?",
     [](Findings& findings, const Match& match) {
       static const Pattern gpu(R"(GPU(\d{1,3})$)");
       Failure& failure = lacking(findings, &Statement::has_free_bytes);
       failure.device = match.preceding(gpu).device(0);
       failure.total = match.bytes(0);
       if (match.has(1)) failure.stated.set_free_bytes(match.bytes(1));
     }},
    {"Process", "{number} has {size} memory in use",
     [](Findings& findings, const Match& match) {
       Statement& stated = lacking(findings, &Statement::has_allocated).stated;
       if (match.bytes(1) == 0 || stated.pid_size() == kMostListedProcesses) return;
       stated.add_pid(std::max<uint32_t>(match.bytes(0), 1));
       stated.add_pid_bytes(match.bytes(1));
     }},
    {"this process has", "{size} memory in use",
     [](Findings& findings, const Match& match) {
       Statement& stated = lacking(findings, &Statement::has_process_bytes).stated;
       // Where NVML cannot tell, it says 0 or 2^64.
       if (match.bytes(0) != 0) stated.set_process_bytes(match.bytes(0));
     }},
    {"Of the allocated memory", "{size} is allocated",
     [](Findings& findings, const Match& match) {
       Failure& failure = lacking(findings, &Statement::has_allocated);
       failure.stated.set_allocated(match.bytes(0));
       static const Pattern cap(R"((\d[\d.\t]*(?:[KMG]iB|bytes))allowed;$)");
       set_limit(failure, match.preceding(cap), 0);
     }},
    {"by PyTorch,", R"((?:with {size} allocated in private pools \(e\.g\., CUDA Graphs\),)? and {size} is reserved)",
     [](Findings& findings, const Match& match) {
       Failure* failure = open_message(findings);
       if (failure != nullptr && failure->stated.has_allocated()) add_idle(failure->stated, match.bytes(1));
     }},

    // The cudaMallocAsync backend.
    {"Allocation on device", R"((?:{number} would exceed allowed memory\. \(out of memory\))?)",
     [](Findings& findings, const Match& match) { begin(findings).device = match.device(0); }},
    {"Currently allocated:", "{size}",
     [](Findings& findings, const Match& match) {
       Failure& failure = lacking(findings, &Statement::has_allocated);
       failure.stated.set_allocated(match.bytes(0));
       failure.call = "cudaMallocAsync";
     }},
    {"Requested:", "{size}",
     [](Findings& findings, const Match& match) {
       Failure* failure = open_message(findings);
       if (failure != nullptr && !failure->request) failure->request = match.size(0);
     }},
    {"Device limit:", "{size}",
     [](Findings& findings, const Match& match) {
       if (Failure* failure = open_message(findings)) failure->total = match.bytes(0);
     }},
    {"Free (according to CUDA):", "{size}",
     [](Findings& findings, const Match& match) {
       lacking(findings, &Statement::has_free_bytes).stated.set_free_bytes(match.bytes(0));
     }},
    {"memory fraction)", ".{0,120}?:{size}",
     [](Findings& findings, const Match& match) {
       if (Failure* failure = open_message(findings)) set_limit(*failure, match, 0);
     }},
    {"in pin memory thread", "", [](Findings& findings, const Match&) { findings.in_pin_thread = true; }},
};

}  // namespace

std::span<const Rule> pytorch_rules() { return kPytorchRules; }

}  // namespace whyoom::importers::logs
