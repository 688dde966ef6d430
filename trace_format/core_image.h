// What a core file holds of a recording. The job keeps a short trace in anonymous memory, behind an ImageHeader, and
// its journal. Both start on a page and describe themselves, so they are found without symbols.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace whyoom {

inline constexpr uint64_t kImageMagic = 0x31696d6f6f796877;  // "whyoomi1"

// The job may be stopped between any two instructions, so it fills the spare extent and then makes that one current.
struct ImageHeader {
  struct Extent {
    uint64_t bytes;        // of the trace that follows this header
    uint64_t journal_end;  // journal slots before this one are in it
  };

  uint64_t magic;
  uint64_t address;  // of this header in the job
  uint64_t serial;   // a later image replaces an earlier one
  uint64_t current;
  Extent extents[2];

  const Extent& extent() const { return extents[current & 1]; }
};

// Gathers the recorder's regions from a core, in any order, and joins them into a trace.
class CoreImage {
 public:
  struct Recovered {
    std::string trace;
    bool has_end = false;  // it holds every event up to the instant of the core
  };

  // `start` is the first 256 bytes or more of the page at `address`. Returns how many bytes from there belong to the
  // recorder: 0 for most pages, and never over 1 GiB.
  static uint64_t region_bytes(std::string_view start, uint64_t address);
  // Those bytes, or as many as the core has.
  void add_region(std::string bytes);
  // Nothing, if the job was not recorded or too little is left.
  std::optional<Recovered> recover() const;

 private:
  std::string image_;
  std::string journal_;
};

}  // namespace whyoom
