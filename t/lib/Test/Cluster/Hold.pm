package Test::Cluster::Hold;
use v5.26;
use Moo;
use experimental 'signatures';

# Starves one replica's stream with nftables on its host. Other traffic to the source, such as a witness's, still flows.

use Test::Cluster::Util qw(wait_for);

has [qw(replica source)] => ( is => 'ro', required => 1 );
has after_bytes          => ( is => 'ro', default  => 0 );

sub _table ($self) { return 'ip hold_' . $self->replica->name }
sub _peer  ($self) { return $self->source->ip . ':' . $self->source->port }

sub BUILD ( $self, $ ) {
    my ( $table, $ip, $port, $pid ) = ( $self->_table, $self->source->ip, $self->source->port, $self->replica->pid );
    $self->{port} = wait_for 'the stream of ' . $self->replica->name,
        sub { $self->_sockets( '-p', 'dst', $self->_peer ) =~ /:(\d+) +\Q$ip\E:$port .*pid=$pid,/ && $1 };
    my $quota = $self->after_bytes ? 'quota over ' . $self->after_bytes . ' bytes' : '';
    $self->_run( qw(nft -f -), { stdin => <<~"END" } );
        table $table {
            chain input {
                type filter hook input priority 0
                ip saddr $ip tcp sport $port tcp dport $self->{port} $quota counter drop
            }
            chain output {
                type filter hook output priority 0
                meta skuid nobody ip daddr $ip tcp dport $port tcp flags syn reject with tcp reset
            }
        }
        END
    return;
}

# Packets are being dropped, and the replica has taken in all that came before them.
sub has_bitten ($self) {
    return
           $self->_run( qw(nft list table), split ' ', $self->_table ) =~ /counter packets [1-9]/
        && $self->_sockets( 'sport', $self->{port} )                   =~ /\A0 /
        && $self->replica->replica_status->{Slave_IO_State}            =~ /to send event/;
}

# The replica sees its connection break, and what was in flight never arrives.
sub break_connection ($self) {
    $self->_sockets( '--kill', 'sport', $self->{port}, 'dst', $self->_peer );
    return;
}

# A new connection spares the wait for TCP's next retransmission.
sub release ($self) {
    $self->_run( qw(nft delete table), split ' ', $self->_table );
    return $self->break_connection;
}

sub _sockets ( $self, @filter )  { return $self->_run( qw(ss -tnH state established), @filter ) }
sub _run     ( $self, @command ) { return $self->replica->host->spawn_on_network(@command)->check->stdout }

1;
