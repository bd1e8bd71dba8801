package MasterHA::Config::Spelling;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use Text::Levenshtein qw(distance);

our @EXPORT_OK = qw(nearest);

# The name that a mistyped word most likely stands for, or undef if none is close.
sub nearest ( $word, @names ) {
    return undef if length $word > 60;
    my %distance = map  { $_ => distance( $word, $_ ) } @names;
    my @ranked   = sort { $distance{$a} <=> $distance{$b} || $a cmp $b } @names;
    return $ranked[0] if @ranked && $distance{ $ranked[0] } <= 1 + length($word) / 4;
    my ($partial) = grep { length $word > 3 && ( index( $_, $word ) >= 0 || index( $word, $_ ) >= 0 ) } @ranked;
    return $partial;
}

1;
