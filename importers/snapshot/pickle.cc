#include "importers/snapshot/pickle.h"

#include <fmt/core.h>

#include <cstring>

#include "trace_format/input_error.h"

namespace whyoom::importers::pickle {
namespace {

enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBytes4 = 'B',
  kBytes1 = 'C',
  kFloat = 'G',
  kInt4 = 'J',
  kInt1 = 'K',
  kInt2 = 'M',
  kNone = 'N',
  kPersistentId = 'Q',
  kString4 = 'T',
  kString1 = 'U',
  kUnicode4 = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kGlobal = 'c',
  kAppends = 'e',
  kGet1 = 'h',
  kGet4 = 'j',
  kPut1 = 'q',
  kPut4 = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProtocol = 0x80,
  kExtension1 = 0x82,
  kExtension2 = 0x83,
  kExtension4 = 0x84,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kTrue = 0x88,
  kFalse = 0x89,
  kLong1 = 0x8a,
  kUnicode1 = 0x8c,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kStackGlobal = 0x93,
  kMemoize = 0x94,
  kFrame = 0x95,
};

constexpr size_t kBufferBytes = 1 << 16;
constexpr uint32_t kNoSlot = ~uint32_t{0};
constexpr uint32_t kFinished = kNoSlot - 1;  // it came out of the memo, and no writer adds to such a container

[[noreturn]] void refuse_size() {
  throw InputError(fmt::format("the pickle is larger than {} GiB, which is the limit", kMostBytes >> 30));
}

class Machine {
 public:
  Machine(ByteStream& input, Store& store, const Fold& fold) : input_(input), store_(store), fold_(fold) {}

  Value run() {
    for (;;) {
      switch (const auto opcode = number<uint8_t>()) {
        case kGet1:
          get(number<uint8_t>());
          break;
        case kGet4:
          get(number<uint32_t>());
          break;
        case kMemoize:
          put(memo_.size());
          break;
        case kPut1:
          put(number<uint8_t>());
          break;
        case kPut4:
          put(number<uint32_t>());
          break;
        case kInt1:
          push(Value::integer(number<uint8_t>()));
          break;
        case kInt2:
          push(Value::integer(number<uint16_t>()));
          break;
        case kInt4:
          push(Value::integer(number<int32_t>()));
          break;
        case kLong1:
          push(long_integer(take(number<uint8_t>())));
          break;
        case kFloat:
          push(Value::real(__builtin_bswap64(number<uint64_t>())));
          break;
        case kTrue:
        case kFalse:
          push({Kind::kBool, opcode == kTrue});
          break;
        case kNone:
          push({});
          break;
        case kUnicode1:
        case kString1:
        case kBytes1:
          push(store_.add_text(take(number<uint8_t>())));
          break;
        case kUnicode4:
        case kString4:
        case kBytes4:
          push(store_.add_text(take(number<uint32_t>())));
          break;
        case kMark:
          if (marks_.size() == kDeepestNesting) {
            throw InputError(
                fmt::format("the pickle nests deeper than {} levels, which is the limit", kDeepestNesting));
          }
          marks_.push_back(depth_);
          break;
        case kEmptyList:
        case kEmptyTuple:
        case kEmptySet:
          open(Store::kEmptyList);
          break;
        case kEmptyDict:
          open(Store::kEmptyDict);
          break;
        case kAppend:
          append(pop(1));
          break;
        case kAppends:
        case kAddItems:
          append(pop_to_mark());
          break;
        case kSetItem:
          set_items(pop(2));
          break;
        case kSetItems:
          set_items(pop_to_mark());
          break;
        case kTuple1:
        case kTuple2:
        case kTuple3:
          open(store_.add_container(Kind::kList, pop(opcode - kTuple1 + 1)));
          break;
        case kTuple:
        case kFrozenSet:
          open(store_.add_container(Kind::kList, pop_to_mark()));
          break;
        case kProtocol:
          take(1);
          break;
        case kFrame:
          take(8);
          break;
        case kStop:
          return top();
        case kGlobal:
        case kStackGlobal:
        case kPersistentId:
        case kExtension1:
        case kExtension2:
        case kExtension4:
          throw InputError(
              "the pickle names a Python class or function, so it is no PyTorch memory snapshot. Nothing in it was "
              "run");
        default:
          damaged("an instruction that plain data does not use");
      }
    }
  }

 private:
  [[noreturn]] void damaged(std::string_view what) const {
    throw InputError(fmt::format("the pickle is damaged: {}, before byte {}", what, total_read_ - (end_ - next_)));
  }

  // Valid until the next call.
  [[gnu::always_inline]] std::string_view take(size_t size) {
    if (static_cast<size_t>(end_ - next_) < size) [[unlikely]] {
      refill(size);
    }
    next_ += size;
    return {next_ - size, size};
  }

  [[gnu::noinline]] void refill(size_t size) {
    if (size > kMostStringBytes) {
      throw InputError(fmt::format("a string is longer than {} MiB, which is the limit", kMostStringBytes >> 20));
    }
    const size_t kept = end_ - next_;
    if (kept != 0) std::memmove(buffer_.data(), next_, kept);
    buffer_.resize(std::max(kBufferBytes, size));
    const size_t added = input_.read(buffer_.data() + kept, buffer_.size() - kept);
    total_read_ += added;
    if (total_read_ > kMostBytes) refuse_size();
    if (kept + added < size) {
      throw InputError(fmt::format(
          "the pickle is cut short after {} bytes: its writer was stopped, or the copy is incomplete", total_read_));
    }
    next_ = buffer_.data();
    end_ = next_ + kept + added;
  }

  template <class Number>
  [[gnu::always_inline]] Number number() {
    Number value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);  // NOLINT(*-stringview-data-usage)
    return value;
  }

  static Value long_integer(std::string_view bytes) {
    if (bytes.size() > sizeof(uint64_t)) return {};
    uint64_t word = !bytes.empty() && (bytes.back() & 0x80) != 0 ? ~uint64_t{0} : 0;
    for (size_t index = bytes.size(); index-- > 0;) word = word << 8 | static_cast<uint8_t>(bytes[index]);
    return Value::integer(static_cast<int64_t>(word));
  }

  [[gnu::always_inline]] void push(Value value) {
    if (depth_ == stack_.size()) [[unlikely]] {
      grow_stack();
    }
    stack_[depth_++] = value;
  }

  [[gnu::noinline]] void grow_stack() {
    indexed(Kind::kNone, depth_);
    stack_.resize(std::max<size_t>(2 * depth_, 1024));
    slots_.resize(stack_.size(), kNoSlot);
  }

  void open(Value container) {
    push(container);
    slots_[depth_ - 1] = kNoSlot;
  }

  size_t above_mark() const { return depth_ - (marks_.empty() ? 0 : marks_.back()); }

  Value top() const {
    if (above_mark() == 0) damaged("a value is missing");
    return stack_[depth_ - 1];
  }

  // Valid until the next push.
  std::span<const Value> pop(size_t count) {
    if (above_mark() < count) damaged("a value is missing");
    depth_ -= count;
    return {stack_.data() + depth_, count};
  }

  std::span<const Value> pop_to_mark() {
    if (marks_.empty()) damaged("a container has no start");
    const std::span<const Value> items = pop(above_mark());
    marks_.pop_back();
    return items;
  }

  [[gnu::always_inline]] void get(size_t slot) {
    if (slot >= memo_.size()) damaged("a reference to nothing");
    push(Value(memo_[slot]));
    slots_[depth_ - 1] = kFinished;
  }

  void put(size_t slot) {
    const uint64_t word = top().word();
    // Python 2 numbers from 1. No writer puts a number in the memo.
    if (slot > memo_.size() + 1 || slot >= kFinished || word > UINT32_MAX) damaged("a memo entry that no writer makes");
    while (memo_.size() <= slot) memo_.push_back(0);
    memo_[slot] = word;
    if (slots_[depth_ - 1] == kNoSlot) slots_[depth_ - 1] = slot;
  }

  // A container is put in the memo while it is still empty.
  void replace_top(Value value) {
    const uint32_t slot = slots_[depth_ - 1];
    if (slot == kFinished) damaged("items for a finished container");
    stack_[depth_ - 1] = value;
    if (slot != kNoSlot) memo_[slot] = value.word();
  }

  void append(std::span<const Value> items) {
    if (!top().is_list()) damaged("items for what is not a list");
    replace_top(store_.extend(top(), items));
  }

  void set_items(std::span<const Value> pairs) {
    if (!top().is_dict() || pairs.size() % 2 != 0) damaged("items for what is not a dict");
    const std::optional<Value> folded = top() == Store::kEmptyDict ? fold_(pairs) : std::nullopt;
    replace_top(folded ? *folded : store_.extend(top(), pairs));
  }

  ByteStream& input_;
  Store& store_;
  const Fold& fold_;

  std::vector<char> buffer_;
  const char* next_ = nullptr;
  const char* end_ = nullptr;
  uint64_t total_read_ = 0;

  std::vector<Value> stack_;
  std::vector<uint32_t> slots_;  // where in the memo each container on the stack is
  uint32_t depth_ = 0;
  std::vector<uint32_t> marks_;
  std::vector<uint32_t> memo_;
};

}  // namespace

bool has_pickle_header(std::string_view head) {
  return head.size() >= 2 && static_cast<uint8_t>(head[0]) == kProtocol && head[1] >= 2 && head[1] <= 5;
}

Value load(ByteStream& input, Store& store, const Fold& fold) {
  if (input.is_plain_file() && std::filesystem::file_size(input.path()) > kMostBytes) refuse_size();
  return Machine(input, store, fold).run();
}

}  // namespace whyoom::importers::pickle
