#include "flow/isa.h"

#include <algorithm>

#include "backends/cpu/cpu.h"
#include "core/error.h"
#include "core/text.h"

namespace ldps::flow {

Isa select_isa(const std::string& name) {
  const std::vector<std::string> supported = cpu::list_supported_isas();
  const std::string& selected = name.empty() || name == "auto" ? supported.front() : name;
  require(std::ranges::count(supported, selected) > 0, Cause::input,
          "this processor cannot run the instruction set '" + name +
              "'; expected one of: " + join_strings(supported));
  return selected == "avx512" ? Isa::avx512 : selected == "avx2" ? Isa::avx2 : Isa::portable;
}

}  // namespace ldps::flow
