package MasterHA::Config::Fingerprint;
use v5.26;
use warnings;
use experimental 'signatures';

use Digest::MD5 qw(md5_hex);
use Exporter 'import';
use List::Util qw(uniq);

our @EXPORT_OK = qw(fingerprint changed_keys READ_AT_START);

# Lets another process tell which keys of a config differ from those that a manager runs with.

use constant READ_AT_START => qw(manager_workdir manager_log log_level http_listen);

# Enough to show a change, and far too little to give a password away.
use constant DIGITS => 5;

# Of the settings as they are written, by key. Sections that come or go count under "hostname".
sub fingerprint ($config) {
    my %lines;
    for my $server ( $config->servers, $config->binlog_servers ) {
        my %given = ( %{ $server->inherited }, %{ $server->own } );
        $lines{$_}{ $_ eq 'hostname' || exists $server->own->{$_} ? $server->section : q{} } = $given{$_}
            for grep { defined $given{$_} } keys %given;
    }
    return { map { $_ => _short_hash( $lines{$_} ) } keys %lines };
}

sub changed_keys ( $before, $after ) {
    return grep { ( $before->{$_} // q{} ) ne ( $after->{$_} // q{} ) } uniq sort keys %$before, keys %$after;
}

sub _short_hash ($values) {
    return substr md5_hex( map { "$_\0$values->{$_}\0" } sort keys %$values ), 0, DIGITS;
}

1;
