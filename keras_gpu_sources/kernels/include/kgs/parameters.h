// Not for users. Has the compiler describe a kernel's parameters, through any typedef, macro or
// template, as one number each. c/parameters.py decodes them.
namespace kgs {
struct Key;
}

namespace kgs_detail {

// Bits 0-6 hold the kind as a letter, and bit 7 marks a pointer. Bits 8-14 hold the size of one
// number, which for a vector such as float4 differs from the size of the whole, in bits 16 and up.
// Bit 15 marks a pointer to const.
template <char Kind, unsigned Item, unsigned Size = Item>
struct Code {
  static const unsigned value = unsigned(Kind) | Item << 8 | Size << 16;
};

template <class T> struct Plain { typedef T type; };
template <class T> struct Plain<const T> { typedef T type; };
template <class T> struct Plain<volatile T> { typedef T type; };
template <class T> struct Plain<const volatile T> { typedef T type; };

template <class T> struct Describe;

template <class T, class = void>
struct Aggregate : Code<'V', 0, sizeof(T)> {};

template <class T>
struct Aggregate<T, decltype(void(sizeof(T::x)))> {
  static const unsigned value = (Describe<decltype(T::x)>::value & 0x7F7F) | sizeof(T) << 16;
};

template <class T> struct Describe : Aggregate<T> {};
template <class T> struct Describe<T*> {
  static const unsigned value = Describe<typename Plain<T>::type>::value | 0x80;
};
template <class T> struct Describe<const T*> {
  static const unsigned value = Describe<T*>::value | 0x8000;
};
template <class T, unsigned N> struct Describe<T[N]> : Describe<T> {};
template <> struct Describe<void> : Code<'*', 0> {};
template <> struct Describe<kgs::Key> : Code<'K', 0, 16> {};

#define KGS_DESCRIBE(T, kind) template <> struct Describe<T> : Code<kind, sizeof(T)> {};
KGS_DESCRIBE(bool, 'b')
KGS_DESCRIBE(char, 'S')
KGS_DESCRIBE(signed char, 'i')
KGS_DESCRIBE(short, 'i')
KGS_DESCRIBE(int, 'i')
KGS_DESCRIBE(long, 'i')
KGS_DESCRIBE(long long, 'i')
KGS_DESCRIBE(unsigned char, 'u')
KGS_DESCRIBE(unsigned short, 'u')
KGS_DESCRIBE(unsigned, 'u')
KGS_DESCRIBE(unsigned long, 'u')
KGS_DESCRIBE(unsigned long long, 'u')
KGS_DESCRIBE(float, 'f')
KGS_DESCRIBE(double, 'f')
#undef KGS_DESCRIBE

// A table of pointers is an array of uint64.
template <class T> struct Describe<T**> : Describe<unsigned long long*> {};

template <unsigned... Values> struct Codes {};

template <class Kernel> struct Parameters;
template <class... Args> struct Parameters<void (*)(Args...)> {
  typedef Codes<Describe<Args>::value...> type;
};

// Never launched. Its mangled name carries the codes out of NVRTC.
template <class> __global__ void probe() {}

}  // namespace kgs_detail
