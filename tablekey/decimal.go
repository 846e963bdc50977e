package tablekey

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A decimal is its precision and scale, a byte each, and then its digits in
// groups of nine on either side of the point, each group a big-endian number in
// the fewest bytes that could hold it. The first bit is flipped, and in a
// negative number all the others instead.
const (
	maxPrecision = 65
	maxScale     = 30
	groupDigits  = 9
)

var groupBytes = [groupDigits + 1]int{0, 1, 1, 2, 2, 3, 3, 4, 4, 4}

func validDecimalType(precision, scale int) bool {
	return 1 <= precision && precision <= maxPrecision && 0 <= scale && scale <= min(precision, maxScale)
}

// groups returns the number of digits in each group.
func groups(precision, scale int) []int {
	whole := precision - scale
	all := slices.Concat([]int{whole % groupDigits}, slices.Repeat([]int{groupDigits}, whole/groupDigits+scale/groupDigits), []int{scale % groupDigits})
	return slices.DeleteFunc(all, func(digits int) bool { return digits == 0 })
}

// Decimal returns a number such as "-12.50" as a value of SQL's type
// DECIMAL(precision, scale). It refuses one that would have to be rounded. Only
// decimals of the same type sort by value.
func Decimal(number string, precision, scale int) (Datum, error) {
	if !validDecimalType(precision, scale) {
		return Datum{}, fmt.Errorf("there is no DECIMAL(%d, %d): the precision is 1 to %d, and the scale at most that and %d",
			precision, scale, maxPrecision, maxScale)
	}
	unsigned, negative := strings.CutPrefix(number, "-")
	whole, fraction, _ := strings.Cut(unsigned, ".")
	if digits := whole + fraction; digits == "" || strings.Trim(digits, "0123456789") != "" {
		return Datum{}, fmt.Errorf("%q is not a decimal number", number)
	}
	whole, fraction = strings.TrimLeft(whole, "0"), strings.TrimRight(fraction, "0")
	if len(whole) > precision-scale || len(fraction) > scale {
		return Datum{}, fmt.Errorf("%s does not fit DECIMAL(%d, %d)", number, precision, scale)
	}
	var mask byte
	if negative && whole+fraction != "" {
		mask = 0xff
	}
	digits := strings.Repeat("0", precision-scale-len(whole)) + whole + fraction + strings.Repeat("0", scale-len(fraction))
	body := []byte{byte(precision), byte(scale)}
	for _, n := range groups(precision, scale) {
		var group uint32
		for _, digit := range digits[:n] {
			group = 10*group + uint32(digit-'0')
		}
		for i := groupBytes[n] - 1; i >= 0; i-- {
			body = append(body, byte(group>>(8*i))^mask)
		}
		digits = digits[n:]
	}
	body[2] ^= 0x80
	return Datum{flagDecimal, string(body)}, nil
}

// readDecimal returns the number at the start of b, and its size, which is zero
// if it is malformed.
func readDecimal(b []byte) (number string, size int) {
	if len(b) < 3 || !validDecimalType(int(b[0]), int(b[1])) {
		return "", 0
	}
	precision, scale := int(b[0]), int(b[1])
	var mask byte
	if b[2] < 0x80 {
		mask, number = 0xff, "-"
	}
	var digits []byte
	size, flip := 2, byte(0x80)
	for _, n := range groups(precision, scale) {
		if size+groupBytes[n] > len(b) {
			return "", 0
		}
		var group uint32
		for _, c := range b[size : size+groupBytes[n]] {
			group, flip = group<<8|uint32(c^mask^flip), 0
		}
		digits, size = fmt.Appendf(digits, "%0*d", n, group), size+groupBytes[n]
	}
	if len(digits) != precision { // some group was too large
		return "", 0
	}
	if number += cmp.Or(strings.TrimLeft(string(digits[:precision-scale]), "0"), "0"); scale > 0 {
		number += "." + string(digits[precision-scale:])
	}
	return number, size
}
