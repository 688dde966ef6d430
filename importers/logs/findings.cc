#include "importers/logs/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "importers/logs/bfc_dump.h"

namespace whyoom::importers::logs {
namespace {

// Distances count a process's text without its blanks, prefixes and frames.
constexpr uint64_t kTracebackReach = 2000;
constexpr uint64_t kBurstReach = 64 << 10;
constexpr uint64_t kSignOfWork = 4 << 10;

constexpr size_t kMostFrames = 200;
constexpr size_t kMostInBurst = 16;
constexpr size_t kMostHarmless = 10'000;
constexpr int kMostDevices = 64;

Evidence weight(const Failure& failure) {
  const bool has_figures =
      failure.stated.has_allocated() || failure.stated.has_reserved() || !failure.stated.map().empty();
  return failure.evidence == Evidence::kPool && has_figures ? Evidence::kPoolWithFigures : failure.evidence;
}

// BFC reports a failure before its exception is raised, and the first is the cause. Elsewhere a message without a
// traceback was caught and printed.
auto merit(const Failure& failure) {
  return std::tuple(weight(failure), failure.request.has_value() || failure.shape.has_value(),
                    failure.by_bfc || !failure.traceback.frames.empty());
}

}  // namespace

void Findings::move_to(uint64_t position, uint64_t offset) {
  position_ = position;
  offset_ = offset;
}

void Findings::begin_traceback(bool defines_op) {
  hand_over_op_stack();
  traceback_ = {{}, defines_op};
  traceback_offset_ = offset_;
  traceback_is_spent_ = false;
}

void Findings::add_frame(NamedFrame frame, uint64_t offset) {
  if (traceback_is_spent_ || offset - traceback_offset_ > kTracebackReach) begin_traceback(false);
  traceback_offset_ = offset;
  traceback_.frames.push_back({std::move(frame), {}});
  if (traceback_.frames.size() > kMostFrames) traceback_.frames.pop_front();
}

// An op's stack may follow its error.
void Findings::hand_over_op_stack() {
  if (!traceback_.defines_op || traceback_is_spent_) return;
  Failure* raised = find([](const Failure& failure) { return failure.by_bfc && failure.shape; });
  if (raised != nullptr && traceback_.worth() > raised->traceback.worth()) raised->traceback = traceback_;
}

void Findings::raise(Failure& failure) {
  if (offset_ - traceback_offset_ > kTracebackReach) return;
  if (traceback_.worth() > failure.traceback.worth()) failure.traceback = traceback_;
  traceback_is_spent_ |= !traceback_.frames.empty();
}

void Findings::note_activity() {
  if (offset_ - last_activity_ > kBurstReach) end_burst();
  last_activity_ = offset_;
}

Failure& Findings::begin(Evidence evidence) {
  note_activity();
  if (burst_.size() == kMostInBurst) {
    // The last of the least telling.
    const auto least = std::min_element(burst_.rbegin(), burst_.rend(),
                                        [](const Failure& a, const Failure& b) { return merit(a) < merit(b); });
    if (current == &*least) current = nullptr;
    chunk_budget_ += least->dump.chunks.size();
    burst_.erase(std::next(least).base());
  }
  Failure& failure = burst_.emplace_back();
  failure.evidence = evidence;
  failure.position = position_;
  failure.stated.set_growth_refused(growth_refused);
  return failure;
}

void Findings::end_burst() {
  current = nullptr;
  if (burst_.empty()) return;
  Failure& best = *std::ranges::max_element(burst_, {}, merit);
  // Ops of one step fail together, and the exception names any one of them.
  for (const Failure& other : burst_) {
    const bool same_request = best.request && other.request && best.request->agrees_with(*other.request);
    const bool same_step = !other.traceback.defines_op && (best.by_bfc || weight(other) < weight(best));
    if (best.traceback.frames.empty() && (same_request || same_step)) best.traceback = other.traceback;
  }
  const bool outranks =
      chosen_ && (weight(best) >= std::min(weight(*chosen_), Evidence::kPool) ||
                  (weight(best) >= Evidence::kBare && best.traceback.worth() > 0 && chosen_->traceback.worth() == 0));
  if (!chosen_ || outranks) {
    if (chosen_) {
      earlier_failures_ += weight(*chosen_) >= Evidence::kBare;
      chunk_budget_ += chosen_->dump.chunks.size();
    }
    chosen_ = std::exchange(best, {});
    chosen_end_ = last_activity_;
  }
  for (const Failure& failure : burst_) chunk_budget_ += failure.dump.chunks.size();
  burst_.clear();
}

void Findings::add_chunk(Failure& failure, Chunk chunk) {
  if (chunk_budget_ == 0) return;
  --chunk_budget_;
  chunk.starts_region = std::exchange(failure.dump.region_pending, false);
  failure.dump.chunks.push_back(chunk);
}

void Findings::add_harmless(HarmlessRefusal refusal) {
  if (harmless_.size() < kMostHarmless) return harmless_.push_back(refusal);
  ++harmless_left_out_;
}

void Findings::name_card(int device, const std::string& name) { banners_[std::min(device, kMostDevices)].name = name; }

Banner& Findings::banner(std::optional<int> device) {
  banner_device_ = std::min(device.value_or(banner_device_), kMostDevices);
  return banners_[banner_device_];
}

void Findings::apply_banner(Failure& failure) const {
  const auto found =
      !failure.device && banners_.size() == 1 ? banners_.begin() : banners_.find(failure.device.value_or(kHost));
  if (found == banners_.end() || failure.framework == "pytorch" || failure.framework == "cupy") return;
  const Banner& banner = found->second;
  failure.card_name = banner.name;
  if (failure.by_bfc && failure.limit == 0 && !failure.stated.has_free_bytes()) failure.limit = banner.limit;
  const uint64_t held = std::max(failure.stated.allocated(), failure.stated.reserved());
  if (banner.total < held) return;
  if (failure.total == 0) failure.total = banner.total;
  if (!banner.first_free) return;
  // A later banner is of another run if the pool fits in it, and else counts the job's own pool as taken.
  const bool last_fits = failure.dump.has_stats && failure.limit <= *banner.last_free;
  const uint64_t free = last_fits ? *banner.last_free : *banner.first_free;
  if (free >= held) failure.stated.set_free_at_start(free);
}

ProcessLog Findings::finish() && {
  offset_ = std::max(offset_, last_activity_);
  const uint64_t end = std::exchange(offset_, last_activity_);
  hand_over_op_stack();
  end_burst();

  ProcessLog log;
  log.framework = framework;
  log.warnings.assign(warnings_.begin(), warnings_.end());
  const bool only_prose = chosen_ && chosen_->evidence == Evidence::kMention && chosen_->traceback.frames.empty();
  if (only_prose ? !(harmless_.empty() && warnings_.empty()) : chosen_ && chosen_->evidence == Evidence::kHarmless)
    chosen_.reset();
  // The driver's refusals are a pool's own retries, and only worth listing when there is nothing else.
  if (std::ranges::any_of(harmless_, &HarmlessRefusal::by_pool) || chosen_)
    std::erase_if(harmless_, [](const HarmlessRefusal& refusal) { return !refusal.by_pool; });
  log.harmless = std::move(harmless_);
  if (harmless_left_out_ != 0)
    log.caveats.push_back(fmt::format("{} more harmless refusals are not counted.", harmless_left_out_));
  if (!chosen_) return log;

  Failure& failure = *chosen_;
  const bool raised = !failure.traceback.frames.empty();
  const bool went_on = !raised && end - chosen_end_ > kSignOfWork;
  log.ram_ran_out = failure.evidence == Evidence::kOrdinaryRam;
  if (failure.evidence == Evidence::kPinnedRetry && went_on) {
    log.harmless.push_back({kHost, failure.request.value_or(Size{}).bytes, false});
    return log;
  }
  if (log.ram_ran_out) return log;
  if (went_on || failure.evidence == Evidence::kPinnedRetry)
    log.caveats.emplace_back("No exception follows this refusal in the log, so the job may have survived it.");
  if (earlier_failures_ != 0)
    log.caveats.push_back(fmt::format("The log goes on after {} earlier failure{}. This is the last.",
                                      earlier_failures_, earlier_failures_ == 1 ? "" : "s"));
  if (failure.by_bfc) {
    if (failure.framework.empty()) failure.framework = framework.empty() ? "tensorflow" : framework;
    if (program_bytes != 0) failure.stated.set_program_bytes(program_bytes);
    settle_dump(failure);
  }
  apply_banner(failure);
  if (!failure.framework.empty()) log.framework = failure.framework;
  if (log.framework.empty()) log.framework = failure.traceback.framework();
  log.failure = std::move(failure);
  return log;
}

}  // namespace whyoom::importers::logs
