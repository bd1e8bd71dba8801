package MasterHA::Node::Position;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

our @EXPORT_OK = qw(log_number log_stem compare_positions position_text);

# A position is { file => 'mysql-bin.000007', pos => 1234 } in one master's binlog.

sub log_number ($file) {
    my ($number) = $file =~ /[.](\d+)\z/a or die "'$file' is not the name of a log: it does not end in a number\n";
    return 0 + $number;
}

sub log_stem ($file) {
    return $file =~ s/[.]\d+\z//ar;
}

# By number, not by name: .1000000 follows .999999.
sub compare_positions ( $one, $other ) {
    return $one->{pos} <=> $other->{pos} if $one->{file} eq $other->{file};
    return log_number( $one->{file} ) <=> log_number( $other->{file} ) || $one->{pos} <=> $other->{pos};
}

sub position_text ($position) {
    return "$position->{file}:$position->{pos}";
}

1;
