#include "interpose/pools/bfc/tensor_shape.h"

namespace whyoom::interpose::bfc {
namespace {

struct DataType {
  const char* name;
  uint64_t bytes;
};

// In the order of types.proto.
// clang-format off
constexpr DataType kTypes[] = {
    {}, {"float32", 4}, {"float64", 8}, {"int32", 4}, {"uint8", 1}, {"int16", 2}, {"int8", 1}, {}, {"complex64", 8},
    {"int64", 8}, {"bool", 1}, {"qint8", 1}, {"quint8", 1}, {"qint32", 4}, {"bfloat16", 2}, {"qint16", 2},
    {"quint16", 2}, {"uint16", 2}, {"complex128", 16}, {"float16", 2}, {}, {}, {"uint32", 4}, {"uint64", 8},
    {"float8_e5m2", 1}, {"float8_e4m3fn", 1}};
// clang-format on

// An absl::InlinedVector<int64_t, 4>.
struct Extents {
  uint64_t size_and_flag;
  union {
    int64_t inside[4];
    const int64_t* outside;
  };
};

// A TensorShapeRep, which is the same in every release.
struct Shape {
  enum Form : uint8_t { kShort, kMedium, kLong };
  union [[gnu::packed]] {
    uint16_t short_extents[6];
    uint32_t medium_extents[3];
    const Extents* long_extents;
  };
  uint8_t unused[2];
  uint8_t rank;
  Form form;
  int64_t elements;
};
static_assert(sizeof(Shape) == 24);

}  // namespace

int rank_of(const void* shape) { return static_cast<const Shape*>(shape)->rank; }
int64_t elements_of(const void* shape) { return static_cast<const Shape*>(shape)->elements; }

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only as many extents are read as are written
TensorDescription::TensorDescription(int dtype, const void* encoded) {
  const auto& shape = *static_cast<const Shape*>(encoded);
  if (dtype < 0 || dtype >= std::ssize(kTypes)) return;
  if (shape.form == Shape::kLong) {
    const Extents& extents = *shape.long_extents;
    if (extents.size_and_flag / 2 != shape.rank) return;
    tensor_.shape = {extents.size_and_flag % 2 != 0 ? extents.outside : extents.inside, shape.rank};
  } else {
    if (shape.form > Shape::kLong || shape.rank > (shape.form == Shape::kShort ? 6 : 3)) return;
    for (int axis = 0; axis < shape.rank; ++axis) {
      extents_[axis] = shape.form == Shape::kShort ? shape.short_extents[axis] : shape.medium_extents[axis];
    }
    tensor_.shape = {extents_.data(), shape.rank};
  }
  tensor_.dtype = kTypes[dtype].name;
  tensor_.element_bytes = kTypes[dtype].bytes;
}

}  // namespace whyoom::interpose::bfc
