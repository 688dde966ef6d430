#pragma once

#include "frameworks/settings.h"

namespace whyoom::frameworks {

// What TensorFlow's and JAX's allocators have in common.
class BfcAllocator : public Allocator {
 public:
  using Allocator::Allocator;

  std::unique_ptr<PoolModel> make_model() const override;
  void apply(const Variant& variant, PoolConfig& config) const override;
  bool release_idle(Adviser& adviser, const RecordedPool& holder, const Message& reason) const override;
  void advise_on_pinned(Adviser& adviser) const override;

 protected:
  static const trace::PoolPolicy& policy_of(const RecordedPool& pool, uint64_t time);

  virtual std::string_view cap_settings() const = 0;
  // Another way to turn growth on, after a comma.
  virtual std::string_view other_way_to_grow() const { return {}; }
};

}  // namespace whyoom::frameworks
