package MasterHA::Host::Penalty;
use MasterHA::Class;

use List::Util            qw(max);
use MasterHA::Node::Clock qw(now seconds_left);
use Types::Standard       qw(Num Str);

# From OpenSSH 9.8, sshd charges our address for each login that fails, and above 15 s shuts it out, good keys and hooks
# included. We keep the same account, and make no login that could take it past two thirds of that.

use constant { REFUSED_SECONDS => 5, BROKEN_OFF_SECONDS => 1, ALLOWED_SECONDS => 5 };

has _paid_at => ( is => 'rw', isa => Num, default => 0 );
has _cause => ( is => 'rw', isa => Str );

# One account for each way of logging in, whichever Host uses it.
sub of ( $class, @login ) {
    state %of;
    return $of{ join "\0", map { $_ // '' } @login } //= $class->new;
}

# Takes ssh's words for a login that failed, and returns them with what they may mean.
sub charge ( $self, $words ) {
    my $seconds =
          $words =~ /Permission denied \(|Too many authentication failures/ ? REFUSED_SECONDS
        : $words =~ /Host key verification failed|Unable to negotiate/      ? BROKEN_OFF_SECONDS
        :                                                                     return _explained($words);
    $self->_paid_at( max( now(), $self->_paid_at ) + $seconds );
    $self->_cause($words);
    return $words;
}

# The last failure's words while it is too early for another login, else undef.
sub why_wait ($self) {
    return seconds_left( $self->_paid_at ) > ALLOWED_SECONDS ? $self->_cause : undef;
}

sub _explained ($words) {
    return $words if $words !~ /(?:kex|ssh)_exchange_identification|Connection (?:reset|closed) by \S+ port/;
    return "$words. sshd hung up before the login, as it does for a while after failed logins from this address "
        . '(PerSourcePenalties) and when it is busy (MaxStartups): see its log';
}

1;
