// Exports a kernel's entry and its signature, as the compiler sees it, for kernels.py.
#pragma once

namespace emulator {

struct Parameter {
  char kind;  // NumPy's letter for the number, or for what a pointer or a vector holds; V: anything
  bool is_pointer;
  unsigned item_bytes, alignment, bytes;
};

template <class T>
constexpr Parameter describe(const volatile T*) {
  if constexpr (requires { typename T::Element; }) {
    Parameter element = describe((typename T::Element*)nullptr);
    return {element.kind, false, element.item_bytes, alignof(T), sizeof(T)};
  } else if constexpr (__is_class(T) || __is_union(T)) {
    return {'V', false, sizeof(T), alignof(T), sizeof(T)};
  } else {
    const char kind = T(2) == T(1) ? 'b' : T(0.5) != T(0) ? 'f' : T(-1) < T(0) ? 'i' : 'u';
    return {kind, false, sizeof(T), alignof(T), sizeof(T)};
  }
}

constexpr Parameter describe(const volatile void*) { return {'V', false, 1, 1, 1}; }

template <class T>
constexpr Parameter parameter = describe((T*)nullptr);
template <class T>
constexpr Parameter parameter<T*> = [] {
  Parameter pointee = describe((T*)nullptr);
  pointee.is_pointer = true;
  return pointee;
}();

struct Export {
  void (*run_thread)(void**);
  const Parameter* parameters;
  int parameter_count, max_threads;
};

template <int... Positions>
struct Sequence {};

template <auto Kernel, class... Types>
struct Entry {
  static constexpr Parameter parameters[] = {parameter<Types>..., {}};
  template <int... Positions>
  static void call(void** arguments, Sequence<Positions...>) {
    Kernel(*(Types*)arguments[Positions]...);
  }
  static void run(void** arguments) {
    call(arguments, Sequence<__integer_pack(int(sizeof...(Types)))...>{});
  }
};

template <auto Kernel, class... Types>
constexpr Export export_kernel(void (*)(Types...), int max_threads) {
  return {Entry<Kernel, Types...>::run, Entry<Kernel, Types...>::parameters, sizeof...(Types),
          max_threads};
}

}  // namespace emulator

extern "C" char* static_shared_anchor() {
  static thread_local char anchor;
  return &anchor;
}
