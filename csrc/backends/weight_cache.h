// Shares packed weights among the kernels of a backend: a JVP multiplies by the same weights as its
// forward program, and a plan stores equal constants at one offset.
#pragma once

#include <map>
#include <vector>

#include "plan/plan.h"

namespace ldps {

// `Packed` is a handle whose copies share the packed data.
template <class Packed>
class WeightCache {
 public:
  // Returns the result of `pack()`, which is called once for each distinct `key`. The key must
  // determine that result: the weights' offsets in the plan, and every parameter of the packing.
  template <class Pack>
  const Packed& get_or_pack(std::vector<Index> key, const Pack& pack) {
    auto entry = entries_.find(key);
    if (entry == entries_.end()) entry = entries_.emplace(std::move(key), pack()).first;
    return entry->second;
  }

 private:
  std::map<std::vector<Index>, Packed> entries_;
};

}  // namespace ldps
