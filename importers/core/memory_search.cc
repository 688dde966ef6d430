#include "importers/core/memory_search.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstring>

#include "trace_format/bfc_layout.h"

namespace whyoom::importers::core {
namespace {

constexpr size_t kMostMessages = 64;
constexpr size_t kMostAllocators = 256;

// Calls `visit(offset)` for each place where `needle` is.
template <class Visit>
void for_each_match(std::string_view bytes, std::string_view needle, const Visit& visit) {
  for (size_t offset = 0; offset < bytes.size(); offset += needle.size()) {
    const void* match = memmem(&bytes[offset], bytes.size() - offset, needle.data(), needle.size());
    if (match == nullptr) return;
    offset = static_cast<const char*>(match) - bytes.data();
    visit(offset);
  }
}

}  // namespace

void MemorySearch::search(std::string_view bytes, uint64_t address) {
  find_messages(bytes);
  find_bins(bytes, address);
}

// A message must have its figures, which the format strings in a library lack.
void MemorySearch::find_messages(std::string_view bytes) {
  static const RE2 opening(
      R"(((?:(?:CUDA|HIP) out of memory\. Tried to allocate (?:more than )?|Allocator \([\w ]+\) ran out of memory trying to allocate |)"
      R"((?:RESOURCE_EXHAUSTED: )?(?:Out of memory while trying to allocate |Failed to allocate request for )|)"
      R"(Out of memory allocating )\d[\d.,]* ?(?:bytes|[KMGTPE]?i?B)|OOM when allocating tensor with shape ?\[[\d,]*\]))",
      RE2::Latin1);
  constexpr size_t kReach = 160;
  for_each_match(bytes, " allocat", [&](size_t offset) {
    const std::string_view around = bytes.substr(offset - std::min(offset, kReach), 2 * kReach);
    re2::StringPiece found;
    if (!RE2::PartialMatch(around, opening, &found)) return;
    std::string_view text = bytes.substr(found.data() - bytes.data(), kOverlap);
    text = {text.begin(), std::ranges::find_if(text, [](char letter) { return letter < ' ' || letter > '~'; })};
    const std::string key(found);
    if (messages_.size() == kMostMessages && !messages_.contains(key)) return;
    if (std::string& longest = messages_[key]; text.size() > longest.size()) longest = text;
  });
}

// Each bin starts with its size, which doubles from one to the next.
void MemorySearch::find_bins(std::string_view bytes, uint64_t address) {
  constexpr size_t kWord = sizeof(uint64_t);
  constexpr size_t kLastBin = 20;
  constexpr size_t kLargestBin = 128;
  const auto word_at = [&](size_t offset) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[offset], kWord);
    return word;
  };
  for (size_t last = 0; last + kWord <= bytes.size(); last += kWord) {
    if (word_at(last) != bfc::kGranule << kLastBin) [[likely]] {
      continue;
    }
    for (size_t stride = 2 * kWord; stride <= kLargestBin && kLastBin * stride <= last; stride += kWord) {
      const size_t first = last - kLastBin * stride;
      size_t bin = 0;
      while (bin < kLastBin && word_at(first + bin * stride) == bfc::kGranule << bin) ++bin;
      if (bin == kLastBin && bins_.size() < kMostAllocators) bins_.insert(address + first);
    }
  }
}

std::string MemorySearch::messages() const {
  std::string lines;
  for (const auto& [opening, text] : messages_) lines += text + "\n";
  return lines;
}

}  // namespace whyoom::importers::core
