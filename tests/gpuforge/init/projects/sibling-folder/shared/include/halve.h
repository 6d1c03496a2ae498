#include "../../numbers/divisor.h"
