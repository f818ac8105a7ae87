// Checks of what Python passes to a native module.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace hmlgsn {

// An argument whose shape, type or device does not fit the others. Python then says how.
struct Misfit : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

inline void expect(bool fits, const char* otherwise) {
  if (!fits) throw Misfit(otherwise);
}

// `names` are in the order of the enumeration.
template <class Enum>
Enum named(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw Misfit("unknown name " + std::string(name));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace hmlgsn
