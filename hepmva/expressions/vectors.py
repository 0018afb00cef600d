"""The methods of ROOT's vector classes, as expressions in the members that a split branch stores.

Each method is either a member or an expression in other methods.
"""

from collections.abc import Callable

_PLANE = {"Px": "X", "Py": "Y", "Pt": "sqrt(X*X + Y*Y)", "Phi": "atan2(Y, X)"}
_SPACE = {
    **_PLANE,
    "Pz": "Z",
    "Perp": "Pt",
    "Perp2": "Pt*Pt",
    "P": "sqrt(Pt*Pt + Z*Z)",
    "Eta": "asinh(Z/Pt)",
    "PseudoRapidity": "Eta",
    "Theta": "atan2(Pt, Z)",
    "CosTheta": "Z/P",
}
_SPACETIME = {
    **_SPACE,
    "P2": "P*P",
    "T": "E",
    "Energy": "E",
    "M2": "E*E - P*P",
    "M": "sign(M2)*sqrt(abs(M2))",
    "Mass": "M",
    "Mag": "M",
    "Mag2": "M2",
    "Mt2": "E*E - Z*Z",
    "Mt": "sign(Mt2)*sqrt(abs(Mt2))",
    "Et": "E*Pt/P",
    "Rapidity": "0.5*log((E + Z)/(E - Z))",
    "Beta": "P/E",
    "Gamma": "1/sqrt(1 - Beta*Beta)",
}
# In the classes of ROOT::Math, Rho is transverse. In TLorentzVector it is not.
_MATH_SPACE = {**_SPACE, "Rho": "Pt", "R": "P", "Mag2": "P*P"}
_XYZ = {"X": "fCoordinates.fX", "Y": "fCoordinates.fY", "Z": "fCoordinates.fZ"}
_POLAR = {"Phi": "fCoordinates.fPhi", "X": "Pt*cos(Phi)", "Y": "Pt*sin(Phi)"}
_CARTESIAN = {**_MATH_SPACE, **_SPACETIME, **_XYZ}
_CYLINDRICAL = {
    **_MATH_SPACE,
    **_SPACETIME,
    **_POLAR,
    "Pt": "fCoordinates.fPt",
    "Eta": "fCoordinates.fEta",
    "Z": "Pt*sinh(Eta)",
}
_RHO_ETA = {"Pt": "fCoordinates.fRho", "Eta": "fCoordinates.fEta", "Z": "Pt*sinh(Eta)"}
_R_THETA = {"P": "fCoordinates.fR", "Theta": "fCoordinates.fTheta", "Pt": "P*sin(Theta)", "Z": "P*cos(Theta)"}
_STORED_MASS = {"M": "fCoordinates.fM", "M2": "M*abs(M)", "E": "sqrt(max(P*P + M2, 0))"}

# Each class is identified by a set of members. The first class that matches is used.
_CLASSES = {
    ("fP.fX", "fE"): {**_SPACETIME, "X": "fP.fX", "Y": "fP.fY", "Z": "fP.fZ", "E": "fE", "Rho": "P"},
    ("fCoordinates.fX", "fCoordinates.fT"): {**_CARTESIAN, "E": "fCoordinates.fT"},
    ("fCoordinates.fX", "fCoordinates.fM"): {**_CARTESIAN, **_STORED_MASS},
    ("fCoordinates.fPt", "fCoordinates.fE"): {**_CYLINDRICAL, "E": "fCoordinates.fE"},
    ("fCoordinates.fPt", "fCoordinates.fM"): {**_CYLINDRICAL, **_STORED_MASS},
    ("fCoordinates.fX", "fCoordinates.fZ"): {**_MATH_SPACE, **_XYZ},
    ("fCoordinates.fRho", "fCoordinates.fEta"): {**_MATH_SPACE, **_POLAR, **_RHO_ETA},
    ("fCoordinates.fR", "fCoordinates.fTheta"): {**_MATH_SPACE, **_POLAR, **_R_THETA},
    ("fX", "fY", "fZ"): {**_SPACE, "X": "fX", "Y": "fY", "Z": "fZ", "Mag": "P", "Mag2": "P*P"},
    # TVector2 alone measures its angle from 0 to 2 pi.
    ("fX", "fY"): {**_PLANE, "X": "fX", "Y": "fY", "Mod": "Pt", "Mod2": "Pt*Pt", "Phi": "pi + atan2(-Y, -X)"},
}

SPATIAL_METHODS = {name: name for name in (*_SPACE, "X", "Y", "Z")} | {"Mag": "P", "R": "P", "Mag2": "P2", "Rho": "Pt"}
"""For each method of a four-vector's Vect(), the four-vector's own method of the same value."""


def is_member(text: str) -> bool:
    """Return whether `text` names a data member, which by ROOT's convention starts with an f."""
    return text.startswith("f")


def find_methods(has_member: Callable[[str], bool]) -> dict[str, str]:
    """Return the methods of the vector class whose members satisfy `has_member`, or an empty dict."""
    return next((methods for members, methods in _CLASSES.items() if all(map(has_member, members))), {})
