"""Sliding-window histograms of answers that stay on devices, after Quoc and others 2017, PrivApprox."""
