// Checks of what Python passes to a native module. A failed one is a ValueError there.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace hmlgsn {

// How a value reads in a message. Other types add overloads of their own.
inline std::string text_of(std::string_view text) { return std::string(text); }
inline std::string text_of(int64_t number) { return std::to_string(number); }

// As Python prints a shape.
inline std::string shape_text(const int64_t* sizes, int64_t dims) {
  std::string text = "(";
  for (int64_t dim = 0; dim < dims; ++dim) text += (dim ? ", " : "") + text_of(sizes[dim]);
  return text + (dims == 1 ? ",)" : ")");
}

// An argument, or one entry of a list of them.
struct Name {
  Name(const char* argument, int64_t index = -1) : argument(argument), index(index) {}
  const char* argument;
  int64_t index;
};

inline std::string text_of(const char* text) { return text; }
inline std::string text_of(const Name& name) {
  return name.index < 0 ? name.argument : name.argument + ("[" + text_of(name.index) + "]");
}

template <class Error = std::invalid_argument, class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void refuse(const Parts&... message) {
  throw Error((text_of(message) + ...));
}

// The message's parts are joined only if the check fails.
template <class... Parts>
void expect(bool holds, const Parts&... message) {
  if (!holds) refuse(message...);
}

// `choices` are in the order of the enumeration.
template <class Enum>
Enum named(const char* what, std::string_view value,
           std::initializer_list<std::string_view> choices) {
  const auto found = std::find(choices.begin(), choices.end(), value);
  if (found != choices.end()) return static_cast<Enum>(found - choices.begin());
  std::string all;
  for (const std::string_view choice : choices) {
    all += (all.empty() ? "'" : ", '") + text_of(choice) + "'";
  }
  refuse(what, " is '", value, "'; choose one of ", std::string_view(all));
}

}  // namespace hmlgsn
