"""The model cell by cell, with dense matrices and scipy's distributions. It shares no code with the package."""

import numpy as np
from scipy import linalg, special, stats
from scipy.sparse.csgraph import connected_components


class DenseModel:
    """Parameters: the coefficients (log size last), then the field in a basis of the zero-sum fields."""

    def __init__(self, y, log_depth, node, links, activation, count, precision, prior_mean, size_rate):
        self.y, self.log_depth, self.n = y, log_depth, len(prior_mean)
        self.precision, self.prior_mean, self.size_rate = precision, prior_mean, size_rate
        component = connected_components(links)[1]
        self.basis = linalg.null_space(np.eye(component.max() + 1)[component].T)
        self.structure = self.basis.T @ (np.diag(links.sum(axis=1)) - links) @ self.basis
        shared = self.basis[node]
        size = np.zeros((len(y), self.n + shared.shape[1]))
        size[:, self.n - 1] = 1
        self.designs = np.array([np.hstack([activation, shared]), np.hstack([count, shared]), size])

    def cell_likelihood(self, predictors):
        logit, mean, size = predictors[0], np.exp(predictors[1] + self.log_depth), np.exp(predictors[2])
        law = size, size / (size + mean)
        positive = stats.nbinom.logpmf(self.y, *law) - np.log(-np.expm1(size * np.log(law[1])))
        return np.where(self.y > 0, special.log_expit(logit) + positive, special.log_expit(-logit))

    def log_posterior(self, x, tau):
        """Joint density of the parameters and log tau, for one row of parameters or many."""
        offset, u = x[..., : self.n] - self.prior_mean, x[..., self.n :]
        return (
            self.cell_likelihood(x @ self.designs.transpose(0, 2, 1)).sum(axis=-1)
            - (offset @ self.precision * offset).sum(axis=-1) / 2
            + stats.expon.logpdf(np.exp(x[..., self.n - 1]), scale=1 / self.size_rate)
            + x[..., self.n - 1]
            + (u.shape[-1] * np.log(tau) - tau * (u @ self.structure * u).sum(axis=-1)) / 2
            + stats.expon.logpdf(tau**-0.5, scale=-1 / np.log(0.01))
            - np.log(tau) / 2
        )

    def derivatives(self, x, tau, h=1e-3):
        """Gradient and information, by finite differences of each cell's three predictors."""
        at, f, steps = self.designs @ x, self.cell_likelihood, h * np.eye(3)[:, :, None]
        information = linalg.block_diag(self.precision, tau * self.structure)
        gradient = -information @ (x - np.append(self.prior_mean, np.zeros(len(x) - self.n)))
        gradient[self.n - 1] += 1 - self.size_rate * np.exp(x[self.n - 1])
        information[self.n - 1, self.n - 1] += self.size_rate * np.exp(x[self.n - 1])
        for left, s in zip(self.designs, steps, strict=True):
            gradient += (f(at + s) - f(at - s)) / (2 * h) @ left
            for right, t in zip(self.designs, steps, strict=True):
                bend = (f(at + s + t) - f(at + s - t) - f(at - s + t) + f(at - s - t)) / (4 * h**2)
                information -= left.T * bend @ right
        return gradient, information

    def mode(self, tau):
        x = np.zeros(self.designs.shape[2])
        for _ in range(200):
            gradient, information = self.derivatives(x, tau)
            values, vectors = np.linalg.eigh(information)
            step = vectors @ (gradient @ vectors / np.abs(values))
            if np.abs(step).max() < 1e-5:
                return x, np.linalg.inv(information)
            x = x + step * min(1, 0.5 / np.abs(step).max())
        raise RuntimeError("The dense fit did not converge.")

    def log_marginal(self, tau):
        x, covariance = self.mode(tau)
        return self.log_posterior(x, tau) + np.linalg.slogdet(covariance)[1] / 2

    def sample(self, rng, tau, n_chains=100, n_steps=900):
        """Random-walk Metropolis, with tau drawn on a grid from its full conditional."""
        centre, covariance = self.mode(tau)
        root = np.linalg.cholesky(covariance).T
        x = centre + 1.5 * rng.normal(size=(n_chains, len(centre))) @ root
        grid, draws = np.exp(np.linspace(-5, 9, 280)), []
        for step in range(n_steps):
            if step % 10 == 0:
                u = x[:, self.n :]
                rough = (u @ self.structure * u).sum(axis=1, keepdims=True)
                density = ((u.shape[1] - 1) * np.log(grid) - grid * rough) / 2 + np.log(0.01) * grid**-0.5
                taus = grid[(density + rng.gumbel(size=density.shape)).argmax(axis=1)]
                current = self.log_posterior(x, taus)
                draws.append(np.column_stack([x, np.log(taus)]))
            proposal = x + 2.3 / np.sqrt(len(centre)) * rng.normal(size=x.shape) @ root
            proposed = self.log_posterior(proposal, taus)
            accept = np.log(rng.random(n_chains)) < proposed - current
            x, current = np.where(accept[:, None], proposal, x), np.where(accept, proposed, current)
        return np.vstack(draws[len(draws) // 3 :])


class DenseLogNormal(DenseModel):
    """The same, for intensities. The last coefficient is the log precision of their logs."""

    def cell_likelihood(self, predictors):
        logit, log_mean, sd = predictors[0], predictors[1] + self.log_depth, np.exp(-predictors[2] / 2)
        positive = stats.lognorm.logpdf(np.where(self.y > 0, self.y, 1), sd, scale=np.exp(log_mean))
        return np.where(self.y > 0, special.log_expit(logit) + positive, special.log_expit(-logit))
