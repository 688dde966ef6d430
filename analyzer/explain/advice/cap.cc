// The limit on a pool: one that the job set, or one that its framework picks unasked.
#include <algorithm>

#include "analyzer/explain/advice/adviser.h"

namespace whyoom {
namespace {

constexpr uint64_t kWhole = 100;  // caps are advised in hundredths of the card

class CapAdvice {
 public:
  explicit CapAdvice(Adviser& adviser)
      : adviser_(adviser),
        job_(adviser.job),
        allocator_(adviser.pool.allocator()),
        card_(job_.memory.total_bytes),
        limit_(job_.request.limit),
        needed_(adviser.held() + std::min(job_.need.growth, kUnlimited)),
        is_the_cause_(adviser.verdict.cause == Cause::kConfiguredLimit) {}

  void give() {
    if (card_ >= kWhole && limit_ != 0 && limit_ <= card_ && job_.memory.knows(RowKind::kFree))
      return give_with_figures();
    if (is_the_cause_) {
      adviser_.suggest({"fix.cap.lift", allocator_.cap_place(adviser_),
                        only_if(adviser_.held() != 0 && job_.need.growth != 0, needed_)});
    } else if (adviser_.verdict.cause == Cause::kCapacity) {
      allocator_.advise_on_default_cap(adviser_);
    }
  }

 private:
  void give_with_figures() {
    const bool removes = !uses_bfc(adviser_.pool.framework);
    const uint64_t room = std::min(adviser_.held() + job_.row(RowKind::kFree), card_);
    // BFC takes all that it may, so something must be left for libraries and kernels.
    uint64_t most = less(room, removes ? 0 : std::max(card_ / 20, std::min(kGiB, card_ / 10))) * kWhole / card_;
    const uint64_t enough = (std::min(needed_, card_) + 2 * kMiB) * kWhole / card_ + 1;
    const uint64_t tensors = job_.row(RowKind::kLiveTensors, adviser_.pool.framework) + job_.need.requested;
    const uint64_t present = (limit_ * kWhole + card_ / 2) / card_;
    if (is_the_cause_) {
      most = std::max(most, std::min(enough, room * kWhole / card_));
    } else if (!allocator_.traits.leaves_a_share || most <= present + 1 || tensors > bytes_for(most)) {
      return;
    }
    const Alternative change =
        allocator_.raise_cap(adviser_, {limit_, fraction(present)}, {bytes_for(most), fraction(most)});
    const Variant raised{.name = {"variant.cap", only_if(!removes, bytes_for(most))},
                         .limit = removes ? kUnlimited : bytes_for(most)};
    const std::vector<Outcome> outcomes = adviser_.replay(adviser_.replayer, {raised});
    if (!outcomes.empty() && outcomes.front().stop) {
      if (is_the_cause_) return adviser_.suggest({"fix.cap.lift", allocator_.cap_place(adviser_), false});
      return adviser_.rule_out({"useless.cap", amount(most)}, outcomes.front());
    }
    if (outcomes.empty() && !is_the_cause_ && enough > most) return;
    Action action = Adviser::tried(change, outcomes.empty() ? nullptr : &outcomes.front());
    std::optional<uint64_t> least = std::min(enough, kWhole);
    if (!outcomes.empty()) {
      const auto capped = [&](uint64_t share) { return Variant{.limit = bytes_for(share)}; };
      const uint64_t too_little = std::max(limit_, std::min(tensors, card_)) * kWhole / card_;
      least = find_least(adviser_.replayer, {too_little, removes ? kWhole : most, 1, capped})
                  .transform([](const Boundary& found) { return found.value; });
    }
    if (least) {
      action.message = {outcomes.empty() ? "fix.cap.enough" : "fix.cap.least", action.message, amount(*least)};
      action.limit = bytes_for(*least);
    }
    adviser_.best.push_back(std::move(action));
  }

  static double fraction(uint64_t share) { return static_cast<double>(share) / kWhole; }

  uint64_t bytes_for(uint64_t share) const {
    const uint64_t unit = allocator_.traits.cap_unit;
    return static_cast<uint64_t>(fraction(share) * static_cast<double>(card_)) / unit * unit;
  }

  Message amount(uint64_t share) const {
    Message amount{"cap.amount", bytes_for(share), fraction(share), bytes_for(share) / kMiB};
    job_.spell(amount);
    return amount;
  }

  Adviser& adviser_;
  const Facts& job_;
  const Allocator& allocator_;
  const uint64_t card_;
  const uint64_t limit_;
  const uint64_t needed_;
  const bool is_the_cause_;
};

}  // namespace

void advise_on_cap(Adviser& adviser) { CapAdvice(adviser).give(); }

}  // namespace whyoom
