#include "halve.h"

float halve(float value) { return value / divisor; }
