#include "importers/logs/anchors.h"

#include <algorithm>
#include <cstring>

namespace whyoom::importers::logs {
namespace {

constexpr size_t kGram = sizeof(uint32_t);

uint32_t gram_at(const char* bytes) {
  uint32_t gram = 0;
  std::memcpy(&gram, bytes, kGram);
  return gram;
}

uint32_t slot_of(uint32_t gram) { return gram * 0x9e3779b1U >> 16; }

}  // namespace

AnchorFinder::AnchorFinder(std::vector<std::string> words)
    : words_(std::move(words)), stride_(std::ranges::min(words_, {}, &std::string::size).size() - kGram + 1) {
  for (size_t offset = stride_; offset-- > 0;) {
    for (size_t word = 0; word < words_.size(); ++word) {
      const uint32_t gram = gram_at(words_[word].data() + offset);
      maybe_.set(slot_of(gram));
      candidates_[gram].push_back({word, offset});
    }
  }
}

size_t AnchorFinder::find(std::string_view text, size_t from) const {
  for (size_t at = from + stride_ - 1; at + kGram <= text.size(); at += stride_) {
    const uint32_t gram = gram_at(text.data() + at);
    if (!maybe_[slot_of(gram)]) continue;
    const auto found = candidates_.find(gram);
    if (found == candidates_.end()) continue;
    for (const auto& [word, offset] : found->second) {
      if (text.substr(at - offset).starts_with(words_[word])) return at - offset;
    }
  }
  return std::string_view::npos;
}

}  // namespace whyoom::importers::logs
