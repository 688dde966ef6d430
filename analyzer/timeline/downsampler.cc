#include "analyzer/timeline/downsampler.h"

#include <algorithm>

namespace whyoom {

Downsampler::Downsampler(Extent run, size_t columns, Keep keep)
    : run_(std::move(run)), columns_(std::max<size_t>(columns, 1)), keep_(keep) {}

void Downsampler::start_column(const Level& first) {
  end_column();
  ++column_;
  const uint64_t now = first.moment.time;
  const uint64_t widest = run_.duration / columns_;
  uint64_t width = widest;
  for (const uint64_t focus : run_.focus_times) {
    // Each halving of the distance costs as many columns as the one before, so they stop narrowing somewhere.
    const uint64_t distance = focus > now ? focus - now : now - focus;
    width = std::min(width, std::max(distance / std::max<size_t>(columns_ / 32, 2), widest >> 12));
  }
  end_time_ = now + std::min(width + 1, ~now);
  end_event_ = first.event + run_.events / columns_ + 1;
  best_.fill({offered_ + 1, first});
}

void Downsampler::end_column() {
  if (column_ == 0) return;
  const auto end = keep_ == Keep::kExtremes ? best_.begin() + kMostReserved : best_.end();
  std::ranges::sort(best_.begin(), end, {}, &Candidate::order);
  for (auto candidate = best_.begin(); candidate != end; ++candidate) {
    if (candidate == best_.begin() || candidate->order != (candidate - 1)->order) kept_.push_back(candidate->level);
  }
}

std::vector<Level> Downsampler::finish() && {
  end_column();
  return std::move(kept_);
}

}  // namespace whyoom
