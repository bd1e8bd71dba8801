package MasterHA::Server::PasswordHash;
use v5.26;
use warnings;
use experimental 'signatures';

use Digest::SHA qw(sha1 sha1_hex sha256);
use Exporter 'import';

our @EXPORT_OK = qw(hash_matches);

# Is that the password behind an account's stored hash? Undefined for a kind of hash that we do not know.
# A login would not tell: the account may admit only the replicas' hosts, and failed logins can lock it.
sub hash_matches ( $hash, $password ) {
    return $hash eq '*' . uc sha1_hex( sha1($password) ) ? 1 : 0 if $hash =~ /\A[*][0-9A-F]{40}\z/;
    my ( $thousands, $salt, $digest ) = $hash =~ m{\A\$A\$([0-9A-F]{3})\$(.{20})([./0-9A-Za-z]{43})\z}s or return undef;
    return _sha256_crypt( $password, $salt, 1000 * hex $thousands ) eq $digest ? 1 : 0;
}

# The SHA-256 scheme of crypt(3), which itself does not take caching_sha2_password's long, binary salt.
sub _sha256_crypt ( $password, $salt, $rounds ) {
    my $length    = length $password;
    my $alternate = sha256( $password . $salt . $password );
    my $input     = $password . $salt . _stretched( $alternate, $length );
    for ( my $bits = $length ; $bits ; $bits >>= 1 ) {
        $input .= $bits & 1 ? $alternate : $password;
    }
    my $digest = sha256($input);
    my $key    = _stretched( sha256( $password x $length ),          $length );
    my $spice  = _stretched( sha256( $salt x ( 16 + ord $digest ) ), length $salt );
    for my $round ( 0 .. $rounds - 1 ) {
        my ( $head, $end ) = $round % 2 ? ( $key, $digest ) : ( $digest, $key );
        $digest = sha256( $head, $round % 3 ? $spice : (), $round % 7 ? $key : (), $end );
    }
    return _encoded( unpack 'C*', $digest );
}

sub _stretched ( $digest, $length ) {
    return substr $digest x ( 1 + $length / length $digest ), 0, $length;
}

sub _encoded (@bytes) {
    my @alphabet = ( '.', '/', 0 .. 9, 'A' .. 'Z', 'a' .. 'z' );
    my @groups   = (
        (
            map {
                [ @bytes[ map { $_ % 30 } 21 * $_, 21 * $_ + 10, 21 * $_ + 20 ] ]
            } 0 .. 9
        ),
        [ 0, @bytes[ 31, 30 ] ]
    );
    my $text = q{};
    for my $number ( map { $_->[0] << 16 | $_->[1] << 8 | $_->[2] } @groups ) {
        $text .= $alphabet[ $number >> 6 * $_ & 63 ] for 0 .. 3;
    }
    return substr $text, 0, 43;
}

1;
