// The model "${ name|escaped }", written by hepmva ${ version }. C++17, and safe to call from many threads.
//
{% for note in notes %}
// ${ note|escaped }
{% endfor %}

#ifndef HEPMVA_MODEL_${ digest }
#define HEPMVA_MODEL_${ digest }

#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Missing values need NaN: compile this without -ffast-math, or add -fno-finite-math-only."
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

namespace ${ namespace } {
// Keeps the linker from mixing up two models that were given one name.
inline namespace model_${ digest } {
namespace detail {

{% include "support.hpp" %}

${ body }
}  // namespace model_${ digest }
}  // namespace ${ namespace }

#endif
