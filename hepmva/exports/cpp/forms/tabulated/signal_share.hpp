inline auto ${ name }(const Row<${ form.input_count }>& x) {
    const double signal = ${ form.signal|define }(x)[0];
    double fraction = signal / (signal + ${ form.background|define }(x)[0]);
    fraction = fraction >= 1 ? 1 - 1e-15 : fraction <= 0 ? 1e3 * std::numeric_limits<double>::min() : fraction;
    return Values<1>{${ "-std::log(1 / fraction - 1) / 15" if form.stretched else "fraction" }};
}
