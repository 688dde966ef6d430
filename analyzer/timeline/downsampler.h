// Keeps a bounded number of a device's states, and every spike and dip among them.
#pragma once

#include <array>

#include "analyzer/store/replay.h"

namespace whyoom {

// A device's totals at one moment.
struct Level {
  Moment moment;
  uint64_t event = 0;  // how many came before it
  uint64_t requested = 0;
  uint64_t reserved = 0;
  uint64_t tracked = 0;  // by all recorded calls, in a pool or not
  uint64_t in_use = 0;   // that, and the rest of the card as last sampled
};

// Cuts the run into columns. One ends after its share of the time or of the events, so neither a burst nor a pause
// hides anything, and they narrow towards each focus.
class Downsampler {
 public:
  enum class Keep {
    kExtremes,  // the highest and lowest `requested`
    kOutline,   // those, the highest of the other totals, and the last
  };
  struct Extent {
    uint64_t duration = 0;
    uint64_t events = 0;
    std::vector<uint64_t> focus_times;
  };

  // Makes up to about 2 * `columns`, and half as many again around each focus.
  Downsampler(Extent run, size_t columns, Keep keep);

  // Times must not go back.
  void offer(const Level& level) {
    if (level.moment.time >= end_time_ || level.event >= end_event_) start_column(level);
    ++offered_;
    const auto keep_if = [&](Role role, bool better) {
      if (better) best_[role] = {offered_, level};
    };
    keep_if(kHighest, level.requested > best_[kHighest].level.requested);
    keep_if(kLowest, level.requested < best_[kLowest].level.requested);
    if (keep_ == Keep::kExtremes) return;
    keep_if(kMostReserved, level.reserved > best_[kMostReserved].level.reserved);
    keep_if(kMostTracked, level.tracked > best_[kMostTracked].level.tracked);
    keep_if(kMostInUse, level.in_use > best_[kMostInUse].level.in_use);
    keep_if(kLast, true);
  }

  // Counts the columns begun.
  size_t column() const { return column_; }
  std::vector<Level> finish() &&;

 private:
  enum Role { kHighest, kLowest, kMostReserved, kMostTracked, kMostInUse, kLast, kRoles };
  struct Candidate {
    uint64_t order = 0;
    Level level;
  };

  void start_column(const Level& first);
  void end_column();

  Extent run_;
  size_t columns_;
  Keep keep_;
  uint64_t end_time_ = 0;
  uint64_t end_event_ = 0;
  uint64_t offered_ = 0;
  size_t column_ = 0;
  std::array<Candidate, kRoles> best_;
  std::vector<Level> kept_;
};

}  // namespace whyoom
