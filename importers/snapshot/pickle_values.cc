#include "importers/snapshot/pickle_values.h"

#include <fmt/core.h>

#include <cstring>

#include "trace_format/hash_map.h"
#include "trace_format/input_error.h"

namespace whyoom::importers::pickle {
namespace {

// Python writes a longer container in batches of this many.
constexpr size_t kBatch = 1000;
constexpr size_t kArenaBlock = 1 << 16;

}  // namespace

Value indexed(Kind kind, size_t index) {
  if (index >= Value::kMostIndices) {
    throw InputError(fmt::format("it holds more than {} objects of one kind, which is the limit", Value::kMostIndices));
  }
  return {kind, index};
}

size_t Store::Interner::Hash::operator()(std::string_view bytes) const {
  uint64_t hash = bytes.size();
  uint64_t word = 0;
  for (; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    hash = mix_hash(hash, word);
  }
  for (const char byte : bytes) word = word << 8 | static_cast<uint8_t>(byte);
  return WordHash()(mix_hash(hash, word));
}

size_t Store::Interner::add(std::string_view bytes) {
  if (const auto known = indices_.find(bytes); known != indices_.end()) return known->second;
  if (arena_.empty() || arena_.back().capacity() - arena_.back().size() < bytes.size()) {
    arena_.emplace_back().reserve(std::max(kArenaBlock, bytes.size()));
  }
  std::vector<char>& block = arena_.back();
  block.insert(block.end(), bytes.begin(), bytes.end());
  indices_.emplace(strings_.emplace_back(block.data() + block.size() - bytes.size(), bytes.size()), indices_.size());
  return strings_.size() - 1;
}

Value Store::add_container(Kind kind, std::span<const Value> items) {
  if (items.size() < kBatch) {
    return indexed(kind, short_containers_.add({reinterpret_cast<const char*>(items.data()), items.size_bytes()}));
  }
  long_containers_.emplace_back(items.begin(), items.end());
  return indexed(kind == Kind::kList ? Kind::kLongList : Kind::kLongDict, long_containers_.size() - 1);
}

Value Store::extend(Value container, std::span<const Value> more) {
  if (container.kind() == Kind::kList || container.kind() == Kind::kDict) {
    const std::span<const Value> so_far = items(container);
    if (so_far.empty()) return add_container(container.kind(), more);
    long_containers_.emplace_back(so_far.begin(), so_far.end());
    container = indexed(container.is_list() ? Kind::kLongList : Kind::kLongDict, long_containers_.size() - 1);
  }
  std::vector<Value>& all = long_containers_[container.index()];
  all.insert(all.end(), more.begin(), more.end());
  return container;
}

std::string_view Store::text(Value value) const { return value.kind() == Kind::kText ? texts_[value.index()] : ""; }

std::span<const Value> Store::items(Value container) const {
  if (container.kind() == Kind::kLongList || container.kind() == Kind::kLongDict) {
    return long_containers_[container.index()];
  }
  const std::string_view bytes = short_containers_[container.index()];
  return {reinterpret_cast<const Value*>(bytes.data()), bytes.size() / sizeof(Value)};
}

Value Store::find(Value dictionary, std::string_view key) const {
  const std::span<const Value> pairs = dict(dictionary);
  for (size_t index = 0; index < pairs.size(); index += 2) {
    if (text(pairs[index]) == key) return pairs[index + 1];
  }
  return {};
}

}  // namespace whyoom::importers::pickle
