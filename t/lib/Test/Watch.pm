package Test::Watch;
use v5.26;
use warnings;
use experimental 'signatures';

# Waits for what a running manager comes to know, and reads its conclusions.

use Exporter 'import';
use JSON::PP            qw(decode_json);
use Test::Cluster::Util qw(slurp wait_for);
use Test::Daemon        qw(soon view_of);
use Time::HiRes         ();

our @EXPORT_OK = qw(wait_for_check wait_for_count alarm_text has_no_alarm verdict_of lose_host);

# For a routine check that began after now.
sub wait_for_check ($cluster) {
    my $now = Time::HiRes::time;
    return wait_for 'a routine check', sub { ( view_of($cluster)->{checked_at} // 0 ) > $now + 1 };
}

# Until it knows that all of db1's commits were acknowledged. With semi-sync that takes two looks.
sub wait_for_count ($cluster) {
    my $end = $cluster->server('db1')->binlog_position;
    return wait_for 'the commits to be counted', sub {
        my $seen = decode_json( slurp( $cluster->workdir . '/app.state/master.json' ) )->{progress}{seen}{position};
        $seen && "@$seen{qw(file pos)}" eq "@$end{qw(file position)}";
    };
}

# The texts of the alarms, once one matches or it is too late.
sub alarm_text ( $cluster, $pattern ) {
    my $text = q{};
    soon(
        sub {
            ( $text = join "\n", map { $_->{text} } @{ view_of($cluster)->{alarms} } ) =~ $pattern;
        }
    );
    return $text;
}

sub has_no_alarm ($cluster) {
    return soon( sub { !@{ view_of($cluster)->{alarms} } } );
}

sub verdict_of ($run) {
    return ( $run->log =~ /^loss verdict: (.*)/m )[0] // 'no verdict';
}

sub lose_host ( $cluster, $name = 'db1' ) {
    return $cluster->silence($name)->server($name)->crash;
}

1;
