package MasterHA::Config::Spelling;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use List::Util qw(min);

our @EXPORT_OK = qw(nearest distance);

# The name that a mistyped word most likely stands for, or undef if none is close.
sub nearest ( $word, @names ) {
    return undef if length $word > 60;
    my %distance = map  { $_ => distance( $word, $_ ) } @names;
    my @ranked   = sort { $distance{$a} <=> $distance{$b} || $a cmp $b } @names;
    return $ranked[0] if @ranked && $distance{ $ranked[0] } <= 1 + length($word) / 4;
    my ($partial) = grep { length $word > 3 && ( index( $_, $word ) >= 0 || index( $word, $_ ) >= 0 ) } @ranked;
    return $partial;
}

# Levenshtein's edit distance.
sub distance ( $from, $to ) {
    my @row = 0 .. length $to;
    for my $letter ( split //, $from ) {
        my @next = $row[0] + 1;
        for my $i ( 1 .. $#row ) {
            push @next, min( $next[-1] + 1, $row[$i] + 1, $row[ $i - 1 ] + ( $letter ne substr $to, $i - 1, 1 ) );
        }
        @row = @next;
    }
    return $row[-1];
}

1;
