package MasterHA::Node::Fence::Text;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use List::Util qw(first);

use MasterHA::Node::Fence::Json qw(from_json to_json);

our @EXPORT_OK = qw(settings_text note_text parse_text);

# What a fence file says. Its first line gives its role, and comments at its end hold what we need to remember.

my %HEADER_OF = (
    fenced  => "# Written by MasterHA: this server was the master, and has been failed over.\n",
    armed   => "# Written by MasterHA: this server is the master, and a manager is watching it.\n",
    replica => "# Written by MasterHA: this server was the master, and another has taken its place.\n",
);
my %ADVICE_OF = (
    fenced  => 'Writes here would be lost. masterha_rejoin makes it a replica.',
    armed   => 'After a restart the manager opens it again, unless it has been replaced.',
    replica => 'Promoting it removes this file.',
);

# Takes { group_suffix, build, has_init_slave }. "loose-" lets a server that lacks an option start all the same.
sub settings_text ( $role, $server ) {
    my $header     = $HEADER_OF{$role} // die "a fence file has no role '$role'\n";
    my $build      = $server->{build}  // {};
    my $is_mariadb = grep { $_ eq 'mariadb' } ( $build->{groups} // [] )->@*;

    # An older MariaDB takes that word for OFF.
    my $has_levels = $is_mariadb && ( $build->{version} // 0 ) >= 120_001;
    my @lines      = ( 'read_only=' . ( $has_levels ? 'NO_LOCK_NO_ADMIN' : 1 ), 'loose-super_read_only=1' );
    if ( $role ne 'replica' ) {
        push @lines, qw(event_scheduler=OFF loose-skip_slave_start=1 loose-skip_replica_start=1);
        push @lines, _against_privileged( $server, $build ) if $is_mariadb && !$has_levels;
    }
    return join "\n", "$header# $ADVICE_OF{$role}", '[mysqld' . ( $server->{group_suffix} // '' ) . ']', @lines, '';
}

# In short lines: the server reads the rest of a long one as an option.
sub note_text ($note) {
    return join '', map { "#: $_\n" } unpack '(a100)*', to_json($note);
}

# Returns { role, settings, note, boot, tick }, or undef if the file is not ours.
sub parse_text ($text) {
    my $role = first { !index $text, $HEADER_OF{$_} } keys %HEADER_OF or return undef;
    my ( $boot, $tick ) = $text =~ /^# In place since boot (\S+), tick ([0-9]+)[.]\n\z/m;
    return {
        role     => $role,
        settings => $text =~ s/^#(?::| In place since) .*\n//gmr,
        note     => eval { from_json( join '', $text =~ /^#: (.*)/gm ) } // {},
        boot     => $boot,
        tick     => $tick,
    };
}

# MariaDB's read_only lets privileged accounts through. Read-only transactions stop them, and would stop the applier
# of a server that someone makes a replica by hand.
sub _against_privileged ( $server, $build ) {
    my $name = ( $build->{version} // 0 ) >= 110_100 ? 'transaction_read_only' : 'tx_read_only';
    return 'loose-transaction_read_only=1',
        $server->{has_init_slave} ? () : qq{loose-init_slave="SET GLOBAL $name=0, SESSION $name=0"};
}

1;
