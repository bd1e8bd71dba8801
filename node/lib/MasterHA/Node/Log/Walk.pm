package MasterHA::Node::Log::Walk;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use MasterHA::Node::Log::Walker::Binlog;
use MasterHA::Node::Log::Walker::Pieces;
use MasterHA::Node::Log::Walker::Relay;

our @EXPORT_OK = qw(walk);

my %WALKER = map { lc $_ => "MasterHA::Node::Log::Walker::$_" } qw(Binlog Relay Pieces);

# The walker for this kind of logs; see Walker for the options.
sub walk (%options) {
    my $kind  = $options{logs}{kind} // q{};
    my $class = $WALKER{$kind}       // die "'$kind' is not a kind of log: use binlog, relay or pieces\n";
    return $class->new(%options);
}

1;
