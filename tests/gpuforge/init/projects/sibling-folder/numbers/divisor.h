constexpr float divisor = 2;
